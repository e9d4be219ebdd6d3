//! The course as pages that link to each other and need no server.

use caplab_core::Report;
use serde_json::{Value, json};

use super::{Lesson, Taught, Variant};
use crate::prose::paragraphs;

const SCRIPTS: &[&str] = &[include_str!("../../web/course.js")];
const STYLE: &str = include_str!("../../web/course.css");

impl Lesson {
    fn page(&self) -> String {
        format!("{:02}-{}.html", self.number, self.name)
    }

    fn heading(&self) -> String {
        format!("{}. {}", self.number, self.title)
    }

    fn link(&self) -> Value {
        json!({"title": self.heading(), "page": self.page(), "summary": self.summary})
    }

    fn report_page(&self, variant: &Variant) -> String {
        format!("{:02}-report-{}.html", self.number, variant.name)
    }
}

/// The name and the text of each file: `index.html`, the lessons, and the reports of their runs.
pub fn site(course: &[Taught]) -> Vec<(String, String)> {
    let links: Vec<_> = course.iter().map(|it| it.lesson.link()).collect();
    let contents: String = course.iter().map(|it| it.lesson.entry()).collect();
    let index = Report::custom(
        "CAP by experiment",
        &contents,
        json!({"lessons": links}),
        SCRIPTS,
        STYLE,
    );
    let mut files = vec![("index.html".to_owned(), index.html())];
    for (position, taught) in course.iter().enumerate() {
        let lesson = &taught.lesson;
        let mut runs = Vec::new();
        for (variant, run) in taught.labelled_runs() {
            let (report, page) = (run.report(), lesson.report_page(variant));
            let linked = report.clone().under(&lesson.heading(), &lesson.page());
            files.push((page.clone(), linked.html()));
            let mut data = report.into_data();
            // The lesson draws neither, and they are most of a report.
            data["messages"].take();
            data["positions"].take();
            runs.push(json!({"label": variant.label, "page": page, "run": data}));
        }
        let choices = lesson.choices.iter().enumerate();
        let choices = choices
            .map(|(position, it)| json!({"text": it.text, "isRight": position == taught.answer}));
        let labs = (lesson.labs()).map(|it| json!({"title": it.title(), "command": it.command()}));
        let data = json!({
            "number": lesson.number,
            "title": lesson.title,
            "introduction": paragraphs(&lesson.introduction),
            "question": lesson.question,
            "choices": choices.collect::<Vec<_>>(),
            "explanation": paragraphs(&taught.explanation),
            "exercise": paragraphs(&lesson.exercise.text),
            "command": taught.command,
            "labs": labs.collect::<Vec<_>>(),
            "runs": runs,
            "previous": position.checked_sub(1).map(|it| &links[it]),
            "next": links.get(position + 1),
        });
        let page = Report::custom(
            &lesson.title,
            &format!("{lesson}{taught}"),
            data,
            SCRIPTS,
            STYLE,
        );
        files.push((lesson.page(), page.html()));
    }
    files
}
