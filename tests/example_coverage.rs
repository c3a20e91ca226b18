//! An example that no test uses would go stale unseen.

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
