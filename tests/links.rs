//! Every relative link in the manual leads to a file, and to a heading if it names one.

use std::{fs, path::Path};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn without_code_blocks(page: &str) -> String {
    page.split("```").step_by(2).collect()
}

/// The headings' anchors, as GitHub makes them.
fn anchors(page: &str) -> Vec<String> {
    let mut anchors = Vec::new();
    for heading in without_code_blocks(page).lines().filter(|line| line.starts_with('#')) {
        let mut name = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        name.retain(|it| it.is_alphanumeric() || "-_".contains(it));
        let (mut anchor, mut repeats) = (name.clone(), 0);
        while anchors.contains(&anchor) {
            repeats += 1;
            anchor = format!("{name}-{repeats}");
        }
        anchors.push(anchor);
    }
    anchors
}

fn broken_links(folder: &Path, page: &str) -> Vec<String> {
    let resolves = |link: &str| match link.split_once('#') {
        None => folder.join(link).exists(),
        Some(("", anchor)) => anchors(page).contains(&anchor.to_owned()),
        Some((file, anchor)) => {
            fs::read_to_string(folder.join(file)).is_ok_and(|other| anchors(&other).contains(&anchor.to_owned()))
        }
    };
    let prose: String = without_code_blocks(page).split('`').step_by(2).collect();
    let links = prose.split("](").skip(1).filter_map(|rest| rest.split([')', ' ']).next());
    links.filter(|link| !link.contains("://") && !resolves(link)).map(str::to_owned).collect()
}

#[test]
fn every_relative_link_resolves() {
    let mut broken = Vec::new();
    for folder in ["", "docs", "docs/tasks"].map(|folder| Path::new(ROOT).join(folder)) {
        let files = fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().path());
        for file in files.filter(|file| file.extension().is_some_and(|extension| extension == "md")) {
            let links = broken_links(&folder, &fs::read_to_string(&file).unwrap());
            broken.extend(links.iter().map(|link| format!("{}: {link}", file.display())));
        }
    }
    assert!(broken.is_empty(), "these links lead nowhere: {broken:#?}");
}

#[test]
fn the_index_lists_every_page() {
    let index = fs::read_to_string(Path::new(ROOT).join("docs/README.md")).unwrap();
    for folder in ["", "tasks/"] {
        for entry in fs::read_dir(Path::new(ROOT).join("docs").join(folder)).unwrap() {
            let name = entry.unwrap().file_name().into_string().unwrap();
            let is_page = name.ends_with(".md") && name != "README.md";
            assert!(!is_page || index.contains(&format!("]({folder}{name})")), "docs/README.md lacks {folder}{name}");
        }
    }
}

#[test]
fn a_missing_file_or_heading_is_found() {
    let page = "# A `b`, c\n[1](#a-b-c) [2](LICENSE) `[3](code)` [4](#a) ![5](gone.svg) [6](README.md#gone)";
    assert_eq!(broken_links(Path::new(ROOT), page), ["#a", "gone.svg", "README.md#gone"]);
}
