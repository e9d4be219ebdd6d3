//! The witness of each violated check: its sentence, and the operations that it quotes.

use serde_json::Value;

use super::{acknowledgements, headline};
use crate::audit::Audit;
use crate::expected::Expected;
use crate::history::{Call, History, NEVER};
use crate::messages::overtaken;
use crate::outputs::Shown;
use crate::registers::{behind_own_read, behind_own_write};
use crate::wording::{find, is_time, numbers};

pub(super) fn compare(shown: &Shown, expected: &Expected, audit: &mut Audit) {
    let history = &expected.history;
    let lists = [
        ("json", &shown.result["checks"]),
        ("report", &shown.report.checks),
    ];
    for (output, checks) in lists {
        for check in checks.as_array().unwrap() {
            let (name, witness) = (check["name"].as_str().unwrap(), &check["witness"]);
            let Some(summary) = witness["summary"].as_str() else {
                continue;
            };
            compare_summary(output, name, summary, expected, audit);
            if let Some(harm) = witness["harm"].as_str() {
                headline::compare_text(output, harm, expected, audit);
            }
            for quoted in witness["operations"].as_array().into_iter().flatten() {
                let is_true = match quoted["text"].as_str() {
                    Some(line) => is_quotation(line, history),
                    None => history.calls.iter().any(|it| is_copy(quoted, it)),
                };
                audit.claim(&format!("{output} witness operation"), is_true, quoted);
            }
        }
    }

    for paragraph in shown.terminal.split("\n\n") {
        let Some([name, _, lines]) = find("{} was violated. It demands: {}\n{}", paragraph) else {
            continue;
        };
        let mut lines = lines.lines().map(str::trim);
        compare_summary("terminal", name, lines.next().unwrap(), expected, audit);
        for line in lines.filter(|it| it.starts_with("client ")) {
            audit.claim(
                "terminal witness operation",
                is_quotation(line, history),
                line,
            );
        }
    }
}

pub(super) fn compare_summary(
    output: &str,
    check: &str,
    summary: &str,
    expected: &Expected,
    audit: &mut Audit,
) {
    acknowledgements::compare_text(output, summary, expected, audit);
    let history = &expected.history;

    if let Some([number, key, _]) = find("Message {} on {} was {}, and never delivered", summary) {
        let number = number.parse::<u64>().unwrap();
        let arrived = history
            .ok("dequeue")
            .any(|it| it.key == key && it.value == number);
        audit.claim(&format!("{output} never delivered"), !arrived, summary);
    }
    let twice = "Message {} on {} was delivered at {} and again at {} s";
    if let Some([number, key, first, second]) = find(twice, summary) {
        let deliveries = history.ok("dequeue").filter(|it| it.key == key);
        let number = number.parse::<u64>().unwrap();
        let mut times: Vec<_> =
            (deliveries.filter(|it| it.value == number).map(|it| it.end)).collect();
        times.sort_unstable();
        let is_true = times.len() > 1 && is_time(first, times[0]) && is_time(second, times[1]);
        audit.claim(&format!("{output} delivered twice"), is_true, summary);
    }

    if let Some([client, first, second, key]) = find(
        "Client {} sent {} before {} on {}, but they arrived",
        summary,
    ) {
        let is_true = arrived_swapped(client, [first, second], key, history);
        audit.claim(&format!("{output} swapped"), is_true, summary);
    }
    if let Some(all) = violations(check, summary, expected) {
        let more = find("The same happened to {} more", summary).map_or("0", |[it]| it);
        let kind = format!("{output} {check} count");
        audit.claim(&kind, all > 0, summary);
        audit.count(&kind, more, all.saturating_sub(1));
    }

    // The other checks read the servers' reports, whose times the history lacks.
    let unrecorded = ["single-leader", "replicas-agree", "recovers", "no-panic"];
    if !unrecorded.contains(&check) && !check.starts_with("store-") {
        for time in numbers(summary).filter(|it| it.contains('.')) {
            let is_of = |it: &Call| is_time(time, it.start) || is_time(time, it.end);
            audit.claim(
                &format!("{output} witness time"),
                history.calls.iter().any(is_of),
                time,
            );
        }
    }
}

/// How many violations there are like the one in `summary`, for the kinds that are counted here.
fn violations(check: &str, summary: &str, expected: &Expected) -> Option<usize> {
    let (history, fates) = (&expected.history, &expected.fates);
    let says = |words| summary.contains(words);
    Some(match (check, expected.settings.workload.as_str()) {
        ("no-loss", "stream") if says("the group never saw it") => fates.skipped,
        ("no-loss", "stream") if says("is not in partition") => fates.lost,
        ("no-loss", "queue" | "topic" | "events") if says("never delivered") => fates.lost,
        ("no-loss", "set") => fates.lost,
        ("no-duplicates", "queue" | "topic" | "events" | "stream") => fates.duplicated,
        ("in-order", "queue" | "topic") => overtaken(history),
        ("monotonic-reads", "register") => behind_own_read(history),
        ("read-your-writes", "register") => behind_own_write(history),
        ("mutual-exclusion", "lock") if says("had taken over") => writes_after_a_successor(history),
        _ => return None,
    })
}

fn arrived_swapped(client: &str, numbers: [&str; 2], key: &str, history: &History) -> bool {
    let positions = numbers.map(|number| {
        let number = number.parse::<u64>().ok()?;
        let send = history
            .calls
            .iter()
            .find(|it| it.f == "enqueue" && it.key == key && it.argument == number)?;
        let arrivals = history
            .ok("dequeue")
            .filter(|it| it.key == key && it.value == number);
        let arrival = arrivals.map(|it| it.end_index).min()?;
        (client.parse() == Ok(send.client)).then_some((send.index, arrival))
    });
    matches!(positions, [Some(first), Some(second)] if first.0 < second.0 && first.1 > second.1)
}

/// Each holder of the lock writes its token, and a successor's is higher.
fn writes_after_a_successor(history: &History) -> usize {
    let mut highest = None;
    let is_superseded = |write: &&Call| {
        highest = highest.max(write.argument.as_u64());
        write.argument.as_u64() < highest
    };
    history.ok("write").filter(is_superseded).count()
}

/// Whether the history has the call of a line such as
/// `client 5: enqueue 70 on "orders", from 14.0755 s to 14.0765 s, ok (broker-3)`.
fn is_quotation(line: &str, history: &History) -> bool {
    let Some([client, what, start, rest]) = find("client {}: {}, from {} s{}", line) else {
        return false;
    };
    let client = client.parse().ok();
    let mut calls = (history.calls.iter()).filter(|it| Some(it.client) == client);
    calls.any(|call| {
        what.split(' ').next() == Some(&call.f)
            && is_time(start, call.start)
            && match find(" to {} s, {}", rest) {
                Some([end, outcome]) => {
                    let names_node = |it| outcome.contains(&format!("({it}"));
                    is_time(end, call.end)
                        && call.node.as_ref().is_none_or(names_node)
                        && (call.node.is_some() || !outcome.starts_with("ok ("))
                }
                None => call.end == NEVER || rest.contains("unknown"),
            }
    })
}

fn is_copy(quoted: &Value, call: &Call) -> bool {
    quoted["index"] == call.index
        && quoted["client"] == call.client
        && quoted["f"] == call.f
        && quoted["start"] == call.start
        && quoted["end"].as_i64().unwrap_or(NEVER) == call.end
        && quoted["node"].as_str() == call.node.as_deref()
}
