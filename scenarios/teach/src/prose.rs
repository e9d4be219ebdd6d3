//! Text for a terminal.

const COLUMNS: usize = 80;

/// `text` in lines that fit, the first after `lead` and the others indented as far.
pub(crate) fn wrapped(lead: &str, text: &str) -> String {
    let wrap = |paragraph: String| {
        let (mut lines, mut line) = (String::new(), lead.to_owned());
        for word in paragraph.split_inclusive(' ') {
            if line.chars().count() + word.trim_end().chars().count() > COLUMNS {
                lines = lines + line.trim_end() + "\n";
                line = " ".repeat(lead.len());
            }
            line += word;
        }
        lines + &line + "\n"
    };
    Vec::from_iter(paragraphs(text).into_iter().map(wrap)).join("\n")
}

/// The paragraphs of `text`, each on one line.
pub(crate) fn paragraphs(text: &str) -> Vec<String> {
    let joined = |paragraph: &str| paragraph.split_whitespace().collect::<Vec<_>>().join(" ");
    let lines: Vec<_> = text.lines().collect();
    let blocks = lines
        .split(|it| it.trim().is_empty())
        .filter(|it| !it.is_empty());
    blocks.map(|it| joined(&it.join(" "))).collect()
}

/// `title` with a line under it.
pub(crate) fn heading(title: &str) -> String {
    format!("{title}\n{}\n", "=".repeat(title.chars().count()))
}
