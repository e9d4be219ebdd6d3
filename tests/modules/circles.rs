//! A server's modules import each other in one direction, so that they can be read in order.

use std::{collections::BTreeMap, fs};

use crate::source::{files, in_repository, mentions};

/// For each top-level module, those that it imports, each with one place where it does.
type Imports = BTreeMap<String, BTreeMap<String, String>>;

/// A crate's files, by their paths under `src`.
fn sources(directory: &str) -> Vec<(String, String)> {
    let root = in_repository(directory);
    let read = |file: &std::path::PathBuf| {
        let name = file.strip_prefix(&root).unwrap().to_str().unwrap();
        (name.replace('\\', "/"), fs::read_to_string(file).unwrap())
    };
    files(&root).iter().map(read).collect()
}

fn module_path(file: &str) -> Vec<&str> {
    let steps = file.trim_end_matches(".rs").split('/');
    steps.filter(|it| *it != "mod").collect()
}

/// The module of each name that the crate's root imports, and so offers as `crate::Name`.
fn homes(root: &str, modules: &Imports) -> BTreeMap<String, String> {
    let mut homes: BTreeMap<_, _> = modules.keys().map(|it| (it.clone(), it.clone())).collect();
    for mention in mentions(root) {
        let mut segments =
            (mention.segments.iter()).skip_while(|it| *it == "crate" || *it == "self");
        if let Some(module) = segments.next().filter(|it| modules.contains_key(*it))
            && let Some(name) = mention.alias.as_ref().or(segments.last())
        {
            assert_ne!(name, "*", "the names from {module} cannot be traced");
            homes.entry(name.clone()).or_insert(module.clone());
        }
    }
    homes
}

fn imports(sources: &[(String, String)]) -> Imports {
    let (root, others): (Vec<_>, Vec<_>) = sources.iter().partition(|it| it.0 == "lib.rs");
    let modules = others.iter().map(|it| module_path(&it.0)[0].to_owned());
    let mut imports: Imports = modules.map(|it| (it, BTreeMap::new())).collect();
    let homes = homes(&root[0].1, &imports);
    for (file, source) in others {
        let own = module_path(file);
        for mention in mentions(source) {
            let segments = &mention.segments;
            let climbs = segments.iter().take_while(|it| *it == "super").count();
            let name = match segments[0].as_str() {
                "crate" => segments.get(1),
                _ => segments.get(climbs).filter(|_| climbs == own.len()),
            };
            if let Some(module) = name.and_then(|it| homes.get(it)).filter(|it| *it != own[0]) {
                let place = format!("{file}:{} uses {}", mention.line, segments.join("::"));
                let imported = imports.get_mut(own[0]).unwrap();
                imported.entry(module.clone()).or_insert(place);
            }
        }
    }
    imports
}

/// The imports that make up one circle. There are none if there is no circle.
fn circle(mut imports: Imports) -> Vec<String> {
    // A module that imports none of those that are left is in no circle.
    let is_leaf = |imports: &Imports, module: &String| {
        (imports[module].keys()).all(|it| !imports.contains_key(it))
    };
    while let Some(leaf) = imports.keys().find(|it| is_leaf(&imports, it)).cloned() {
        imports.remove(&leaf);
    }
    // Each of the rest imports another, so a walk among them comes back to where it has been.
    let (mut walk, mut next) = (Vec::<(&String, &String)>::new(), imports.keys().next());
    while let Some(module) = next {
        if let Some(start) = walk.iter().position(|it| it.0 == module) {
            return walk[start..].iter().map(|it| it.1.clone()).collect();
        }
        let mut imported = imports[module].iter();
        let (other, place) = imported.find(|it| imports.contains_key(it.0)).unwrap();
        walk.push((module, place));
        next = Some(other);
    }
    Vec::new()
}

fn assert_no_circle(imports: Imports) {
    let circle = circle(imports);
    assert!(circle.is_empty(), "a circle:\n{}", circle.join("\n"));
}

#[test]
fn the_stores_modules_form_no_circle() {
    let imports = imports(&sources("nodes/store/src"));
    assert!(imports["driver"].contains_key("protocol"));
    assert_no_circle(imports);
}

#[test]
fn the_streams_modules_form_no_circle() {
    let imports = imports(&sources("nodes/stream/src"));
    assert!(imports["server"].contains_key("node"));
    assert_no_circle(imports);
}

#[test]
fn the_brokers_modules_form_no_circle() {
    let imports = imports(&sources("nodes/broker/src"));
    assert!(imports["driver"].contains_key("exchange"));
    assert_no_circle(imports);
}

#[test]
fn a_circle_is_found_through_the_root_and_not_through_tests() {
    let circle_with = |error: &str| {
        let sources = [
            ("lib.rs", "pub use config::{Config, Sizes as Limits};"),
            ("app.rs", "use crate::config::Config;"),
            ("config.rs", "use crate::{log::{self, Log}};"),
            ("log/mod.rs", "use super::error::Error;"),
            ("log/index.rs", "use super::app;"),
            ("error.rs", error),
        ];
        circle(imports(&sources.map(|it| (it.0.into(), it.1.into()))))
    };
    let expected = [
        "config.rs:1 uses crate::log::self",
        "log/mod.rs:1 uses super::error::Error",
        "error.rs:1 uses crate::Limits",
    ];
    assert_eq!(circle_with("use crate::Limits;"), expected);
    assert!(circle_with("#[cfg(test)] mod tests { use crate::Limits; }").is_empty());
}
