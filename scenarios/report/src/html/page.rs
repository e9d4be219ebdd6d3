//! Puts a report's data, style and scripts into one file.

use quick_xml::escape::escape;

use super::Report;

/// The modules that every page has, each after those that it imports.
const SHARED_SCRIPTS: &[&str] = &[
    include_str!("../../web/dom.js"),
    include_str!("../../web/format.js"),
    include_str!("../../web/axes.js"),
    include_str!("../../web/parts.js"),
    include_str!("../../web/moment.js"),
    include_str!("../../web/viewport.js"),
    include_str!("../../web/zoom.js"),
    include_str!("../../web/timeline.js"),
    include_str!("../../web/cluster.js"),
    include_str!("../../web/follow.js"),
    include_str!("../../web/messages.js"),
    include_str!("../../web/output.js"),
    include_str!("../../web/cycle.js"),
    include_str!("../../web/witness.js"),
    include_str!("../../web/run.js"),
    include_str!("../../web/sweep.js"),
    include_str!("../../web/compare.js"),
    include_str!("../../web/check.js"),
];

impl Report {
    /// The page. It needs no other file, and its content security policy lets it load none.
    pub fn html(&self) -> String {
        let modules = SHARED_SCRIPTS.iter().chain(self.scripts);
        format!(
            include_str!("../../web/page.html"),
            title = escape(&self.title),
            plain = escape(&self.plain),
            style = [include_str!("../../web/style.css"), self.style].concat(),
            // Without `<`, nothing in the data can end its element or open a comment.
            data = self.data.to_string().replace('<', "\\u003c"),
            script = modules.map(|it| without_imports(it)).collect::<String>(),
        )
    }
}

/// The modules are joined into one, in which each sees the others' names.
fn without_imports(module: &str) -> String {
    let mut within_import = false;
    let is_kept = |line: &&str| {
        let is_import = within_import || line.starts_with("import ");
        within_import = is_import && !line.trim_end().ends_with(';');
        !is_import
    };
    module.split_inclusive('\n').filter(is_kept).collect()
}
