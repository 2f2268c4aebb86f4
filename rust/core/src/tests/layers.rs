//! Each layer of the crate uses only those that `lib.rs` lists before it.
//!
//! It reads the source as rustfmt lays it out. Tests and comments may name anything.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

/// Methods that a layer adds to a type from below, and whose names the standard library has too.
const ALSO_IN_STD: [&str; 3] = ["to_vec", "from_slice", "take"];

/// The code of each file, by its path under `src`.
type Sources = BTreeMap<String, String>;

fn read(directory: &Path, prefix: &str, sources: &mut Sources) {
    for entry in fs::read_dir(directory).unwrap() {
        let path = entry.unwrap().path();
        let name = format!("{prefix}{}", path.file_name().unwrap().to_str().unwrap());
        if path.is_dir() && !name.ends_with("tests") {
            read(&path, &format!("{name}/"), sources);
        } else if name.ends_with(".rs") && !name.ends_with("tests.rs") {
            let text = fs::read_to_string(&path).unwrap();
            let lines = text.lines().take_while(|&line| line != "mod tests {" && line != "#[test]");
            let code = lines.filter(|line| !line.trim_start().starts_with("//"));
            sources.insert(name, code.collect::<Vec<_>>().join("\n"));
        }
    }
}

fn sources() -> Sources {
    let mut sources = Sources::new();
    read(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), "", &mut sources);
    sources
}

/// The word that follows each `marker`.
fn words_after<'a>(code: &'a str, marker: &'a str) -> impl Iterator<Item = &'a str> {
    let word = |rest: &'a str| rest.split(|c: char| !c.is_alphanumeric() && c != '_').next();
    code.split(marker).skip(1).filter_map(word)
}

/// The names of the methods in each inherent `impl`, with its type.
fn methods(code: &str) -> impl Iterator<Item = (&str, &str)> {
    code.split("\nimpl ").skip(1).flat_map(|block| {
        let (owner, body) = block.split_once(" {").unwrap();
        words_after(body.split("\n}").next().unwrap(), " fn ").map(move |name| (owner, name))
    })
}

fn violations(sources: &Sources) -> Vec<String> {
    let listed = sources["lib.rs"].split("#[").next().unwrap();
    let layers: Vec<&str> = words_after(listed, "mod ").collect();
    let height = |name: &str| layers.iter().position(|&layer| layer == name);
    let (mut found, mut files) = (Vec::new(), Vec::new());
    for (path, code) in sources {
        match path.split_once('/').map(|(top, _)| height(top)) {
            Some(Some(height)) => files.push((height, path, code)),
            None if ["lib.rs", "internals.rs", "testing.rs"].contains(&&**path) => {}
            _ => found.push(format!("{path} is in no layer")),
        }
    }
    for &(own, path, code) in &files {
        let to_root =
            "super::".repeat(path.matches('/').count() + usize::from(!path.ends_with("mod.rs")));
        for name in words_after(code, "crate::").chain(words_after(code, &to_root)) {
            if height(name).is_none_or(|other| other > own) {
                found.push(format!("{path} imports `{name}`, which is not a layer below it"));
            }
        }
    }
    // A layer can add methods to a type from below, and calling one takes no import.
    for own in 0..layers.len() {
        let below = || files.iter().filter(move |file| file.0 <= own);
        let defined = |marker| below().flat_map(move |file| words_after(file.2, marker));
        let types: BTreeSet<&str> = defined("struct ").chain(defined("enum ")).collect();
        let known: BTreeSet<&str> = defined("fn ").chain(ALSO_IN_STD).collect();
        let added = files.iter().filter(|file| file.0 > own).flat_map(|file| methods(file.2));
        for (owner, name) in added.filter(|it| types.contains(it.0) && !known.contains(it.1)) {
            let calls = [format!(".{name}("), format!("{owner}::{name}")];
            for (_, path, code) in below().filter(|file| file.0 == own) {
                if calls.iter().any(|call| code.contains(call)) {
                    found.push(format!(
                        "{path} calls `{owner}::{name}`, which a layer above it adds"
                    ));
                }
            }
        }
    }
    found
}

#[test]
fn imports_follow_the_layers() {
    assert_eq!(violations(&sources()), [""; 0]);
}

#[test]
fn a_use_against_the_layers_is_found() {
    for (path, code, expected) in [
        ("ir/planted.rs", "use crate::value::Value;", "imports `value`"),
        ("ir/planted.rs", "fn f(_: crate::Tensor) {}", "imports `Tensor`"),
        ("ir/planted.rs", "use crate::{base, tensor};", "imports ``"),
        ("ir/planted.rs", "use super::super::compiler;", "imports `compiler`"),
        ("ir/planted.rs", "fn f(it: Array) { it.to_row_major(); }", "calls `Array::to_row_major`"),
        ("planted/mod.rs", "", "is in no layer"),
    ] {
        let mut sources = sources();
        sources.insert(path.into(), code.into());
        let found = violations(&sources);
        assert!(found.len() == 1 && found[0].contains(expected), "{code}: {found:?}");
    }
}
