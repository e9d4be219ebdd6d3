//! Lists `src/*/scenarios/*.toml`, so that adding a built-in scenario is adding a file.

use std::{env, fs, io, path::Path};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=src");
    let mut entries = Vec::new();
    for system in fs::read_dir("src")? {
        let folder = system?.path().join("scenarios");
        for file in fs::read_dir(folder).into_iter().flatten() {
            let path = std::path::absolute(file?.path())?;
            if path.extension().is_some_and(|it| it == "toml") {
                let name = path.file_stem().unwrap_or_default();
                entries.push(format!("({name:?}, include_str!({path:?})),"));
            }
        }
    }
    entries.sort();
    let out = env::var_os("OUT_DIR").expect("cargo sets it");
    fs::write(
        Path::new(&out).join("scenarios.rs"),
        format!("&[{}]", entries.concat()),
    )
}
