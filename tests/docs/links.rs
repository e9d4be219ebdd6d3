//! Links between the repository's files. Those to other sites are not followed.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Component, Path, PathBuf},
    process::Command,
};

use pulldown_cmark::{Event, LinkType, Tag, TagEnd};

use crate::{line_at, parse, read, root};

const MOST_PAGES: usize = 22;

/// Each file's path from the root, and its text if it is text.
struct Files(BTreeMap<PathBuf, String>);

impl Files {
    fn of_repository() -> Self {
        let paths = known_to_git().unwrap_or_else(|| sources_in(Path::new("")));
        let files = paths.into_iter().filter_map(|path| {
            let bytes = fs::read(root().join(&path)).ok()?;
            Some((path, String::from_utf8(bytes).unwrap_or_default()))
        });
        Self(files.collect())
    }

    fn markdown(&self) -> impl Iterator<Item = (&PathBuf, &String)> {
        self.0.iter().filter(|(path, _)| is_markdown(path))
    }

    fn manual(&self) -> Vec<&PathBuf> {
        let paths = self.markdown().map(|(path, _)| path);
        paths.filter(|it| it.starts_with("docs")).collect()
    }

    fn has(&self, path: &Path, anchor: Option<&str>) -> bool {
        let Some(anchor) = anchor else {
            return self.0.keys().any(|it| it.starts_with(path));
        };
        // GitHub shows a folder's README below its list of files.
        let text = (self.0.get(path)).or_else(|| self.0.get(&path.join("README.md")));
        text.is_some_and(|it| anchors(it).contains(anchor))
    }

    fn broken_links(&self) -> Vec<String> {
        let mut broken = Vec::new();
        for (page, text) in self.markdown() {
            for (line, link) in local_links(text) {
                if !resolve(page, &link).is_some_and(|(path, anchor)| self.has(&path, anchor)) {
                    broken.push(format!("{}:{line}: {link}", page.display()));
                }
            }
        }
        broken
    }

    /// The pages of the manual that comments and messages name, and that do not exist.
    fn missing_pages(&self) -> Vec<String> {
        let mut missing = Vec::new();
        for (source, text) in self.0.iter().filter(|(path, _)| !is_markdown(path)) {
            let words = text.split(|it: char| !it.is_alphanumeric() && !"/.-_#".contains(it));
            for word in words.map(|it| it.trim_matches(['.', '/'])) {
                let (path, anchor) = split_anchor(word);
                let path = Path::new(path);
                if path.starts_with("docs") && is_markdown(path) && !self.has(path, anchor) {
                    missing.push(format!("{}: {word}", source.display()));
                }
            }
        }
        missing
    }
}

/// What git tracks, or would track. A link to an ignored file is broken in a fresh clone.
fn known_to_git() -> Option<Vec<PathBuf>> {
    let mut git = Command::new("git");
    git.args(["ls-files", "-z", "-co", "--exclude-standard"]);
    let names = String::from_utf8(git.current_dir(root()).output().ok()?.stdout).ok()?;
    (!names.is_empty()).then(|| names.split_terminator('\0').map(PathBuf::from).collect())
}

/// The files below `folder` that no build made, for a source archive or a machine without git.
fn sources_in(folder: &Path) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    for entry in root().join(folder).read_dir().unwrap().map(Result::unwrap) {
        let path = folder.join(entry.file_name());
        if !entry.file_type().unwrap().is_dir() {
            paths.push(path);
        } else if ![".git", "node_modules", "target"]
            .iter()
            .any(|it| path.ends_with(it))
        {
            paths.extend(sources_in(&path));
        }
    }
    paths
}

fn is_markdown(path: &Path) -> bool {
    path.extension().is_some_and(|it| it == "md")
}

fn split_anchor(link: &str) -> (&str, Option<&str>) {
    (link.split_once('#')).map_or((link, None), |(path, anchor)| (path, Some(anchor)))
}

/// The line and the destination of each link and image that stays in the repository.
fn local_links(text: &str) -> Vec<(usize, String)> {
    let mut links = Vec::new();
    for (event, range) in parse(text).into_offset_iter() {
        let line = || line_at(text, range.start);
        match event {
            Event::Start(Tag::Link {
                link_type: LinkType::Email,
                ..
            }) => {}
            Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                links.push((line(), dest_url.into_string()));
            }
            Event::Html(html) | Event::InlineHtml(html) => {
                let starts = [" src=\"", " href=\""].map(|it| html.split(it).skip(1));
                let values = starts.into_iter().flatten();
                let values = values.filter_map(|it| it.split('"').next());
                links.extend(values.map(|it| (line(), it.to_owned())));
            }
            _ => {}
        }
    }
    links.retain(|(_, link)| !link.contains("://") && !link.starts_with("mailto:"));
    links
}

/// The path from the root, and the anchor, that a link on `page` leads to.
fn resolve<'a>(page: &Path, link: &'a str) -> Option<(PathBuf, Option<&'a str>)> {
    let (relative, anchor) = split_anchor(link);
    if relative.is_empty() {
        return Some((page.to_owned(), anchor));
    }
    let mut path = page.parent()?.to_owned();
    for component in Path::new(relative).components() {
        match component {
            Component::Normal(name) => path.push(name),
            Component::ParentDir => path = path.parent()?.to_owned(),
            Component::RootDir | Component::Prefix(_) => path.clear(),
            Component::CurDir => {}
        }
    }
    Some((path, anchor))
}

/// The anchors that GitHub gives to the headings. A repeated one gets `-1`, `-2` and so on.
fn anchors(text: &str) -> BTreeSet<String> {
    let (mut anchors, mut heading) = (BTreeSet::new(), String::new());
    for event in parse(text) {
        match event {
            Event::Start(Tag::Heading { .. }) => heading.clear(),
            Event::Text(words) | Event::Code(words) => heading.push_str(&words),
            Event::End(TagEnd::Heading(_)) => {
                let mut plain = heading.to_lowercase().replace(' ', "-");
                plain.retain(|it| it.is_alphanumeric() || "-_".contains(it));
                let (mut anchor, mut repeats) = (plain.clone(), 0);
                while !anchors.insert(anchor) {
                    repeats += 1;
                    anchor = format!("{plain}-{repeats}");
                }
            }
            _ => {}
        }
    }
    anchors
}

#[test]
fn no_link_is_broken() {
    let broken = Files::of_repository().broken_links();
    assert!(broken.is_empty(), "broken links:\n{}", broken.join("\n"));
}

#[test]
fn pages_that_source_files_name_exist() {
    let missing = Files::of_repository().missing_pages();
    assert!(missing.is_empty(), "no such page:\n{}", missing.join("\n"));
}

#[test]
fn the_readme_lists_every_page() {
    let readme = Path::new("README.md");
    let links = local_links(&read(&root().join(readme)));
    let listed = links.iter().filter_map(|(_, link)| resolve(readme, link));
    let listed = BTreeSet::from_iter(listed.map(|(path, _)| path));
    let files = Files::of_repository();
    let mut unlisted = files.manual();
    unlisted.retain(|it| !listed.contains(*it));
    assert!(unlisted.is_empty(), "not in the README: {unlisted:?}");
}

#[test]
fn the_manual_is_short() {
    let pages = Files::of_repository().manual().len();
    assert!((1..=MOST_PAGES).contains(&pages), "it has {pages} pages");
}

#[test]
fn each_kind_of_broken_link_is_found() {
    let good = "[a](b.md#run---real) [b](#top) [c](../src) [d](b.md#twice-1) [e](https://a.example) \
        `[f](code.md)`";
    let bad = [
        "c.md",
        "b.md#absent",
        "b.md#twice-2",
        "b.md#comment",
        "#twice",
        "../../src",
        "../sr",
    ];
    let links = bad.map(|it| format!("[a]({it})")).join(" ");
    let images = "![a](a.png) <img src=\"b.png\">";
    // Joined here, so that this file does not itself name a missing page.
    let [a, b, c] = ["a.md", "b.md", "c.md"].map(|it| format!("docs/{it}"));
    let headings = "# `run --real`\n## Twice\n## Twice\n```sh\n# comment\n```";
    let files = Files(BTreeMap::from([
        ((&a).into(), format!("# Top\n{good}\n{links} {images}")),
        ((&b).into(), headings.to_owned()),
        ("src/lib.rs".into(), format!("// See {b}, and {c}.")),
    ]));
    let expected = bad.iter().chain(&["a.png", "b.png"]);
    let expected = Vec::from_iter(expected.map(|it| format!("{a}:3: {it}")));
    assert_eq!(files.broken_links(), expected);
    assert_eq!(files.missing_pages(), [format!("src/lib.rs: {c}")]);
}
