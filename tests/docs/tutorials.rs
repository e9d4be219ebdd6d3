//! Every command and file of the tutorials, run as the page has it.
//!
//! They need Redis, Python, jq and a build of caplab as a library, so `cargo test` only reads them.
//! `tests/docs/run` installs what is missing and runs them.

use std::collections::BTreeSet;

use crate::{read, root, script, shell::follow};

fn page(name: &str) -> String {
    read(&root().join("docs/tutorials").join(name))
}

macro_rules! tutorials {
    ($($test:ident: $name:literal,)*) => {
        const PAGES: &[&str] = &[$($name),*];
        $(
            #[test]
            #[ignore = "tests/docs/run runs it"]
            fn $test() {
                follow(&page($name)).unwrap_or_else(|error| panic!("{}, {error}", $name));
            }
        )*
    };
}

tutorials! {
    binary: "binary.md",
    first_anomaly: "first-anomaly.md",
    maelstrom_node: "maelstrom-node.md",
    rust: "rust.md",
}

#[test]
fn every_block_of_every_tutorial_is_run() {
    let files = root().join("docs/tutorials").read_dir().unwrap();
    let names = files.map(|it| it.unwrap().file_name().into_string().unwrap());
    let names = BTreeSet::from_iter(names.filter(|it| it.ends_with(".md")));
    assert_eq!(Vec::from_iter(&names), PAGES);
    for name in names {
        let steps = script::steps(&page(&name)).unwrap_or_else(|error| panic!("{name}, {error}"));
        assert!(!steps.is_empty(), "{name} has no steps");
    }
}

#[test]
fn a_page_that_is_wrong_fails() {
    let right = "\
```sh
mkdir inner && cd inner
```
```text file=list
one
two and more
```
```diff file=list
-one
+first
```
```sh exit=3
cat ../inner/list
exit \\
    3
```
```text output
first
two … more
```
";
    assert_eq!(follow(right), Ok(()));
    let mistakes = [
        ("mkdir inner &&", "false &&", "line 1: `false"),
        ("text file=list", "text", "line 4: this block is not run"),
        ("-one", "-three", "line 8: the change fits 0 places"),
        ("exit=3", "exit=1", "line 12: `exit"),
        ("cat ../inner", "cat ..", "line 12: `cat"),
        ("\nfirst", "\nfirs", "line 17: `firs` is not in"),
        ("two … more", "two … less", "line 17: `two … less` is not"),
        ("two … more", "two … more\nfirst", "line 17: `first` is not"),
        ("```sh\n", "`caplab run it`\n```sh\n", "line 1: `caplab run"),
    ];
    for (old, new, expected) in mistakes {
        let error = follow(&right.replace(old, new)).unwrap_err();
        assert!(error.starts_with(expected), "{new}: {error}");
    }
}
