//! An example that no test uses would go stale unseen, and so would a copy of one in the manual.

use std::{fs, path::Path};

/// The lines of every Rust file under `folder`, without those that are comments.
fn code(folder: &Path) -> String {
    let read = |path: &Path| match path.extension() {
        _ if path.is_dir() => code(path),
        Some(extension) if extension == "rs" => {
            fs::read_to_string(path).unwrap().lines().filter(|line| !line.trim_start().starts_with("//")).collect()
        }
        _ => String::new(),
    };
    fs::read_dir(folder).unwrap().map(|entry| read(&entry.unwrap().path())).collect()
}

#[test]
fn a_test_names_every_example() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let code = code(&root.join("tests"));
    let is_named = |name: &String| {
        let name = name.trim_end_matches(".rs");
        code.contains(&format!("\"{name}\"")) || code.contains(&format!("examples/{name}"))
    };
    let names = fs::read_dir(root.join("examples")).unwrap().map(|entry| entry.unwrap().file_name());
    let untested: Vec<_> = names.map(|name| name.into_string().unwrap()).filter(|name| !is_named(name)).collect();
    assert!(untested.is_empty(), "no test names these files of examples/: {untested:?}");
}

/// Each code block of a page, with the example that it copies. A copy follows a link to its file and a colon.
fn blocks_and_their_examples(page: &str) -> Vec<(&str, Option<&str>)> {
    let parts: Vec<_> = page.split("```").collect();
    let pairs = parts.chunks_exact(2).map(|pair| {
        let link = pair[0].trim_end().strip_suffix("):").and_then(|prose| prose.rsplit("](").next());
        let example = link.and_then(|link| link.trim_start_matches("../").strip_prefix("examples/"));
        (pair[1].split_once('\n').unwrap().1, example)
    });
    pairs.collect()
}

#[test]
fn each_task_page_opens_with_a_manifest_and_every_copy_equals_its_example() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let tasks = fs::read_dir(root.join("docs/tasks")).unwrap().map(|entry| entry.unwrap().path());
    for path in tasks.chain([root.join("README.md"), root.join("docs/tutorial.md")]) {
        let page = fs::read_to_string(&path).unwrap();
        let blocks = blocks_and_their_examples(&page);
        let opens_with_manifest = blocks[0].1.is_some_and(|example| example.ends_with(".yaml"));
        assert!(opens_with_manifest || path.ends_with("tutorial.md"), "{} opens with no example", path.display());
        for (copy, example) in blocks.into_iter().filter_map(|(block, example)| Some((block, example?))) {
            let original = fs::read_to_string(root.join("examples").join(example)).unwrap();
            assert_eq!(copy, original, "{} differs from examples/{example}", path.display());
        }
    }
}
