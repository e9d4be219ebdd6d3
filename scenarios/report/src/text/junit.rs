//! A sweep as JUnit XML, for CI servers.

use std::io;

use quick_xml::{Writer, events::BytesText};

use super::printable;
use crate::{FailedRun, SweepResult};

impl SweepResult {
    /// Writes one test case for the passing seeds of each scenario, and one for each other seed
    /// and for each problem of a merge.
    pub fn write_junit(&self, mut out: impl io::Write) -> io::Result<()> {
        writeln!(out, r#"<?xml version="1.0" encoding="UTF-8"?>"#)?;
        let passing = self.scenarios.iter().filter(|it| it.passed > 0);
        let (failures, errors) = (
            self.failed.len(),
            self.undecided.len() + self.problems.len(),
        );
        let totals = [
            ("name", "caplab".to_owned()),
            (
                "tests",
                (passing.clone().count() + failures + errors).to_string(),
            ),
            ("failures", failures.to_string()),
            ("errors", errors.to_string()),
            ("time", format!("{:.3}", self.wall_s)),
        ];
        let totals = totals.each_ref().map(|(key, value)| (*key, value.as_str()));
        let cases = |xml: &mut Writer<_>| {
            for scenario in passing {
                let (class, name) = (printable(&scenario.name), "passing seeds");
                let case = xml.create_element("testcase");
                let case = case.with_attributes([("classname", &*class), ("name", name)]);
                case.with_attribute(("assertions", &*scenario.passed.to_string()))
                    .write_empty()?;
            }
            for problem in &self.problems {
                let case = xml.create_element("testcase");
                let case = case.with_attributes([("classname", "shards"), ("name", &**problem)]);
                case.write_inner_content(|xml| {
                    let error = xml.create_element("error");
                    let error = error.with_attribute(("message", &**problem));
                    error.write_empty().map(drop)
                })?;
            }
            self.failed
                .iter()
                .try_for_each(|run| case(xml, "failure", run))?;
            self.undecided
                .iter()
                .try_for_each(|run| case(xml, "error", run))
        };
        let mut xml = Writer::new_with_indent(&mut out, b' ', 2);
        xml.create_element("testsuites")
            .with_attributes(totals)
            .write_inner_content(|xml| {
                xml.create_element("testsuite")
                    .with_attributes(totals)
                    .write_inner_content(cases)
                    .map(drop)
            })?;
        writeln!(out)?;
        out.flush()
    }
}

fn case(xml: &mut Writer<impl io::Write>, element: &str, run: &FailedRun) -> io::Result<()> {
    let (class, name) = (printable(&run.scenario), format!("seed {}", run.seed));
    let (message, checks) = (printable(&run.summary), run.heading());
    let body = format!(
        "{}\nReplay: {}",
        run.account.as_deref().unwrap_or(&message),
        printable(&run.replay)
    );
    let case = xml
        .create_element("testcase")
        .with_attributes([("classname", &*class), ("name", &*name)]);
    case.write_inner_content(|xml| {
        let element = xml
            .create_element(element)
            .with_attributes([("type", &*checks), ("message", &*message)]);
        element.write_text_content(BytesText::new(&body)).map(drop)
    })
    .map(drop)
}
