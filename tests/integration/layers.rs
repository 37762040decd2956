//! Imports run downward, in the order of the table in `docs/architecture.md`.

use std::{fs, path::Path};

/// From the top. Modules that share a row must not import each other.
fn layers() -> Vec<Vec<String>> {
    let page = fs::read_to_string("docs/architecture.md").unwrap();
    let cells =
        page.lines().filter(|it| it.starts_with("| `")).filter_map(|it| it.split('|').nth(1));
    cells.map(|cell| cell.split('`').skip(1).step_by(2).map(String::from).collect()).collect()
}

/// What follows each `crate::`, also within braces, outside comments and unit tests.
fn imports(source: &str) -> Vec<String> {
    let lines = source.lines().take_while(|line| *line != "mod tests {");
    let code = String::from_iter(lines.filter(|line| !line.trim_start().starts_with("//")));
    let name = |path: &str| {
        path.trim().chars().take_while(|it| it.is_alphanumeric() || *it == '_').collect()
    };
    let names = |rest: &str| -> Vec<String> {
        let Some(group) = rest.strip_prefix('{') else { return vec![name(rest)] };
        let mut depth = 0;
        let top = group.chars().map_while(|letter| {
            depth += i32::from(letter == '{') - i32::from(letter == '}');
            (depth >= 0).then_some(if depth == 0 { letter } else { ' ' })
        });
        String::from_iter(top).split(',').map(name).filter(|it: &String| !it.is_empty()).collect()
    };
    // A macro's `$crate` is resolved where it is used.
    code.replace("$crate::", "").split("crate::").skip(1).flat_map(names).collect()
}

fn sources(path: &Path) -> Vec<String> {
    match fs::read_dir(path) {
        _ if path.file_stem().unwrap() == "tests" => Vec::new(),
        Ok(entries) => entries.flat_map(|entry| sources(&entry.unwrap().path())).collect(),
        Err(_) => vec![fs::read_to_string(path).unwrap()],
    }
}

#[test]
fn each_module_imports_only_from_those_below_it() {
    let (layers, mut faults) = (layers(), Vec::new());
    let row = |module: &str| layers.iter().position(|row| row.iter().any(|it| it == module));
    for path in fs::read_dir("src").unwrap().map(|entry| entry.unwrap().path()) {
        let module = path.file_stem().unwrap().to_str().unwrap();
        if ["lib", "manual", "simulation"].contains(&module) {
            continue;
        }
        let own = Some(row(module).unwrap_or_else(|| panic!("{module} is not in the table")));
        let imports = sources(&path).into_iter().flat_map(|source| imports(&source));
        faults.extend(
            imports
                .filter(|it| it != module && row(it) <= own)
                .map(|it| format!("{module} uses {it}")),
        );
    }
    assert_eq!(faults, [""; 0]);
}

#[test]
fn imports_are_found_in_groups_and_in_paths() {
    let source = "use crate::{a::{x, y},\n b::z};\n// crate::no\nfn f() { crate::c::g() }\nmod tests {\ncrate::no";
    assert_eq!(imports(source), ["a", "b", "c"]);
}
