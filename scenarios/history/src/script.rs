//! Short histories for tests.

use crate::{Event, History, Kind, Process, Value};

/// Reads steps split by `;`, each `PROCESS TYPE F [VALUE [KEY]]` with JSON values, 1 ms apart.
/// The type `does` stands for an invocation and its `ok`.
pub(crate) fn script(text: &str) -> History {
    let mut history = History::new();
    for step in text.split(';') {
        let words: Vec<_> = step.split_whitespace().collect();
        let json = |at: usize| {
            words
                .get(at)
                .map_or(Value::Nil, |word| serde_json::from_str(word).unwrap())
        };
        let kinds = match words[1] {
            "does" => vec![Kind::Invoke, Kind::Ok],
            kind => vec![serde_json::from_value(kind.into()).unwrap()],
        };
        for kind in kinds {
            let time = (history.events().len() as u64 + 1) * 1_000_000;
            let event = Event::new(
                time,
                Process::Number(words[0].parse().unwrap()),
                kind,
                words[2],
            );
            history
                .push(Event {
                    value: json(3),
                    key: json(4),
                    ..event
                })
                .unwrap();
        }
    }
    history
}
