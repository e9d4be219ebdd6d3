//! A run at a glance, in 80 columns: faults, roles, and the share of operations served.

use std::fmt::Write;

use caplab_env::Role;
use caplab_faults::{Kind, Place};

use super::round_step;
use crate::{Recording, Sample, metrics::seconds, sides::outcomes};

const COLUMNS: u64 = 60;
const MOST_PROCESSES: usize = 15;
/// From nothing served to everything.
const LEVELS: [char; 9] = ['.', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
const PAUSED: char = 'z';
/// A column in which a process had several states shows the first of them in this list.
const STATES: [(char, &str); 8] = [
    ('x', "down"),
    (PAUSED, "paused"),
    ('?', "electing"),
    ('+', "preparing"),
    ('~', "catching up"),
    ('L', "leader"),
    ('-', "follower"),
    ('=', "peer"),
];

fn symbol(role: Role) -> char {
    let state = STATES.iter().find(|(_, name)| *name == role.to_string());
    state.map_or(' ', |(symbol, _)| *symbol)
}

impl Recording {
    /// The timeline that `caplab run` prints.
    pub fn timeline(&self) -> String {
        let width = self.length().div_ceil(COLUMNS);
        let starts = (0..COLUMNS).map(|it| it * width);
        let mut rows = Vec::new();
        for &kind in Kind::ALL {
            let mark = |start| {
                if self.was_struck(kind, None, start, start + width) {
                    '#'
                } else {
                    ' '
                }
            };
            rows.push((
                kind.to_string(),
                starts.clone().map(mark).collect::<String>(),
            ));
        }
        let pauses: Vec<_> = self.pauses().collect();
        let mark = |start| {
            let mut begun = pauses
                .iter()
                .filter(|it| it.invocation.time < start + width);
            match begun.any(|it| it.completion.is_none_or(|it| it.time > start)) {
                true => '#',
                false => ' ',
            }
        };
        rows.push((
            "holder paused".to_owned(),
            starts.clone().map(mark).collect(),
        ));
        let topology = &self.setup.topology;
        let services = (0..topology.services().len()).rev();
        let states =
            |place| String::from_iter(starts.clone().map(|it| self.state(place, it, it + width)));
        let processes = services.flat_map(|it| topology.processes(it));
        let mut processes = Vec::from_iter(processes.map(|it| (topology.name(it), states(it))));
        // Most nodes tell no role, and the row of one that always ran says nothing.
        processes.retain(|(_, row)| {
            !topology.has_nodes() || row.contains(|it| it != symbol(Role::Peer))
        });
        let shown = processes.iter().take(MOST_PROCESSES);
        let symbols = String::from_iter(shown.clone().map(|it| it.1.as_str()));
        rows.extend(shown.cloned());
        for side in self.sides() {
            let spans = side.spans(width, COLUMNS as usize);
            let levels = spans.map(|it| self.level(it)).collect();
            rows.push((format!("{} ok", side.short_name), levels));
        }
        for check in &self.result.checks {
            let column = check
                .witness
                .as_ref()
                .map(|it| (it.time / width).min(COLUMNS - 1));
            rows.extend(column.map(|it| (check.name.to_string(), " ".repeat(it as usize) + "^")));
        }

        let mut text = format!("{:<19}{}\n", "Timeline", self.axis(width));
        for (name, row) in rows.iter().filter(|(_, row)| !row.trim().is_empty()) {
            let _ = writeln!(text, "  {name:<16.16} {}", row.trim_end());
        }
        if let Some(more @ 1..) = processes.len().checked_sub(MOST_PROCESSES) {
            let _ = writeln!(text, "  and {more} more processes, which the report shows");
        }
        let used = STATES
            .iter()
            .filter(|(symbol, _)| symbols.contains(*symbol));
        let key: Vec<_> = used
            .map(|(symbol, name)| format!("{symbol} {name}"))
            .collect();
        if !key.is_empty() {
            let _ = writeln!(text, "  {}", key.join("  "));
        }
        text + "  █ all operations served  ▄ half  . none  w most were served late\n"
    }

    /// The share of `samples` that were served, unless most of those had to wait.
    fn level(&self, samples: &[Sample]) -> char {
        let served = outcomes(samples).ok;
        match samples.len() as u64 {
            0 => ' ',
            _ if 2 * self.served_late(samples) > served => 'w',
            all if all == served => LEVELS[8],
            all => LEVELS[(7 * served).div_ceil(all) as usize],
        }
    }

    fn axis(&self, width: u64) -> String {
        let mut axis = String::new();
        for time in (0..(COLUMNS - 4) * width).step_by(round_step(8 * width) as usize) {
            let column = (time / width) as usize;
            axis = format!("{axis:<column$}{} s ", seconds(time));
        }
        axis.trim_end().to_owned()
    }

    /// Whether a fault of `kind` was in force, on `place` if one is given, from `start` to `end`.
    fn was_struck(&self, kind: Kind, place: Option<Place>, start: u64, end: u64) -> bool {
        self.record.episodes.iter().any(|episode| {
            let begins_here = episode.start.is_some_and(|it| (start..end).contains(&it));
            let strike = episode
                .strike_at(start)
                .or(episode.strike.as_ref().filter(|_| begins_here));
            episode.fault.kind() == kind
                && strike.is_some_and(|it| place.is_none_or(|place| it.places.contains(&place)))
        })
    }

    fn state(&self, place: Place, start: u64, end: u64) -> char {
        let roles = &self.trace.roles;
        let [first, last] = [start + 1, end].map(|time| roles.partition_point(|it| it.time < time));
        let before = roles[..first].iter().rfind(|it| it.place == place);
        let during = roles[first..last.max(first)]
            .iter()
            .filter(|it| it.place == place);
        let mut seen = vec![symbol(before.map_or(Role::Down, |it| it.role))];
        seen.extend(during.map(|it| symbol(it.role)));
        seen.extend(
            self.was_struck(Kind::Pause, Some(place), start, end)
                .then_some(PAUSED),
        );
        STATES
            .iter()
            .map(|it| it.0)
            .find(|it| seen.contains(it))
            .unwrap_or(' ')
    }
}
