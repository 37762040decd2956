//! The manual's examples are compiled, its links lead somewhere, and its index is complete.

use std::fs;
use std::path::{Path, PathBuf};

/// The files in `folder` with that extension, by their canonical paths.
fn files_in(folder: impl AsRef<Path>, extension: &str) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let matching = paths.filter(|path| path.extension().is_some_and(|it| it == extension));
    matching.map(|path| path.canonicalize().unwrap()).collect()
}

fn pages() -> Vec<PathBuf> {
    [files_in(".", "md"), files_in("docs", "md")].concat()
}

/// Each stretch of `text` that lies between `open` and the next `close`.
fn between<'a>(text: &'a str, open: &'a str, close: char) -> impl Iterator<Item = &'a str> {
    text.split(open).skip(1).filter_map(move |rest| Some(rest.split_once(close)?.0))
}

/// The pages that the root crate or another includes as documentation, which rustdoc then tests.
fn included_pages() -> Vec<PathBuf> {
    let crates = fs::read_dir("crates").unwrap().map(|entry| entry.unwrap().path());
    let sources = crates.chain([".".into()]).flat_map(|root| files_in(root.join("src"), "rs"));
    let mut pages = Vec::new();
    for source in sources {
        let text = fs::read_to_string(&source).unwrap();
        for page in between(&text, "#[doc = include_str!(\"", '"') {
            pages.push(source.with_file_name(page).canonicalize().unwrap());
        }
    }
    pages
}

/// The label of each fenced block, such as `sh` or `rust,no_run`.
fn block_labels(page: &str) -> Vec<&str> {
    let fences = page.lines().filter_map(|line| line.trim_start().strip_prefix("```"));
    // Every second fence closes a block.
    fences.step_by(2).collect()
}

/// The page without its fenced blocks.
fn prose(page: &Path) -> String {
    fs::read_to_string(page).unwrap().split("```").step_by(2).collect()
}

/// The anchor that GitHub gives each heading.
fn anchors(page: &Path) -> Vec<String> {
    let anchor = |heading: &str| {
        let title = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        title.chars().filter(|&it| it.is_alphanumeric() || it == '-' || it == '_').collect()
    };
    prose(page).lines().filter(|line| line.starts_with('#')).map(anchor).collect()
}

#[test]
fn every_rust_example_is_a_doctest() {
    let included = included_pages();
    let mut examples = 0;
    for page in pages() {
        for label in block_labels(&fs::read_to_string(&page).unwrap()) {
            match label {
                "sh" | "sql" | "text" | "toml" => {}
                // The Python package's tests run the blocks of its page.
                "python" if page.ends_with("python.md") => {}
                "rust" | "rust,no_run" => {
                    assert!(included.contains(&page), "no crate includes {page:?} as a doctest");
                    examples += 1;
                }
                _ => panic!("{page:?} has a block labelled {label:?}, which may not be compiled"),
            }
        }
    }
    assert!(examples > 0);
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let mut broken = Vec::new();
    for page in pages() {
        for link in between(&prose(&page), "](", ')').filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_anchor = || anchor.is_empty() || anchors(&target).iter().any(|it| it == anchor);
            if !(target.exists() && has_anchor()) {
                broken.push(format!("{link} in {}", page.display()));
            }
        }
    }
    assert_eq!(broken, [""; 0]);
}

#[test]
fn the_files_that_the_contributors_guide_names_exist() {
    let guide = prose(Path::new("CONTRIBUTING.md"));
    let code_spans = guide.split('`').skip(1).step_by(2);
    let paths = code_spans.filter(|span| span.contains('/') && !span.contains("NAME"));
    let exists = |path: &str| {
        Path::new(path).exists() || Path::new("crates/columns/src").join(path).exists()
    };
    assert_eq!(Vec::from_iter(paths.filter(|path| !exists(path))), [""; 0]);
}

#[test]
fn the_index_lists_every_page() {
    let index = fs::read_to_string("docs/README.md").unwrap();
    for page in files_in("docs", "md") {
        let name = page.file_name().unwrap().to_str().unwrap();
        assert!(name == "README.md" || index.contains(&format!("]({name})")), "{name} is missing");
    }
}
