//! The report of one run.

use caplab_sim::{Episode, Trace};
use serde_json::{Value, json};

use super::{Allowance, Report, messages, output, witness};
use crate::{
    CheckResult, FaultResult, Recording, Varied, Verdict,
    metrics::{latency, seconds},
    sides::{Side, outcomes},
    text::{round_step, time},
};

const MOST_FAULTS: usize = 400;
const MOST_VARIED: usize = 200;
const MOST_NOTES: usize = 1_000;
const MOST_ROLE_CHANGES: usize = 12_000;
const MOST_POSITIONS: usize = 30_000;
const MOST_BARS: u64 = 150;
/// A bar of fewer operations would show the schedule's jitter and little else.
const OPERATIONS_PER_BAR: u64 = 20;

impl Recording {
    /// The story, the timeline, the cluster, the messages and the witnesses.
    pub fn report(&self) -> Report {
        let title = format!("{}, seed {}", self.result.scenario, self.result.seed);
        Report::fitted(&title, &self.to_string(), |allowance| {
            self.describe(allowance)
        })
    }

    fn describe(&self, allowance: &mut Allowance) -> Value {
        let (setup, result, focus) = (&self.setup, &self.result, self.focus());
        let topology = &setup.topology;
        let place = |it| json!({"name": topology.name(it), "host": topology.host(it), "service": topology.service(it)});
        let (causes, whole) = (
            self.cause().into_iter().flat_map(|it| &it.sentences),
            self.narrate(),
        );
        let story = (causes.map(|it| ("cause", it))).chain(whole.iter().map(|it| ("run", it)));
        let story = story.map(|(part, it)| {
            let text = allowance.text(&it.text);
            json!({"part": part, "time": seconds(it.time), "tone": it.tone, "text": text})
        });
        let story: Vec<_> = story.collect();
        let notes = self.trace.notes.iter().filter(|it| it.time > 0);
        let notes = allowance.nearest(notes, MOST_NOTES, "rare paths taken", |it| {
            it.time.abs_diff(focus)
        });
        let notes = notes
            .iter()
            .map(|it| json!([seconds(it.time), it.place.index(), allowance.text(&it.text)]));
        let notes: Vec<_> = notes.collect();
        let roles = self
            .trace
            .roles
            .iter()
            .map(|it| (it.place.index(), it.time, (it.role, it.epoch)));
        let roles = self.by_place(
            roles,
            MOST_ROLE_CHANGES,
            "changes of role",
            allowance,
            |(role, epoch)| vec![json!(role.to_string()), json!(epoch)],
        );
        let positions = self
            .trace
            .positions
            .iter()
            .map(|it| (it.place.index(), it.time, it.index));
        let positions = self.by_place(
            positions,
            MOST_POSITIONS,
            "log positions",
            allowance,
            |it| vec![json!(it)],
        );
        if self.trace.positions.len() == Trace::MOST_DETAILS
            && let Some(last) = self.trace.positions.last_time()
        {
            allowance.omit(format!(
                "No log position after {:.1} s was recorded.",
                seconds(last)
            ));
        }
        let figures = result.tiles().into_iter();
        let figures: Vec<_> = figures
            .map(|(name, value)| [name, value].map(|it| allowance.text(&it)))
            .collect();
        json!({
            "kind": "run",
            "scenario": allowance.text(&result.scenario),
            "seed": result.seed.to_string(),
            "description": allowance.text(&setup.description),
            "verdict": result.verdict,
            "headline": allowance.text(&result.headline()),
            "isHarmed": result.verdict == Verdict::Pass && result.tolerated_harm().is_some(),
            "replay": allowance.text(&setup.replay),
            "digest": result.digest,
            "figures": figures,
            "duration": setup.duration.as_secs_f64(),
            "end": seconds(self.length()),
            "focus": seconds(focus),
            "hosts": topology.hosts(),
            "hostNames": Vec::from_iter((1..=topology.hosts()).map(|it| topology.host_name(it))),
            "regions": Vec::from_iter(topology.regions().all.iter().map(|it| json!({"name": it.name, "hosts": it.hosts}))),
            "latencies": Vec::from_iter(topology.regions().latencies.iter().map(|it| json!({"between": it.between, "ms": it.time.as_micros() as f64 / 1e3}))),
            "services": topology.services(),
            "places": topology.places().map(place).collect::<Vec<_>>(),
            "story": story,
            "checks": result.checks.iter().map(|it| self.check(it, allowance)).collect::<Vec<_>>(),
            "faults": self.faults(allowance),
            "varied": self.varied(allowance),
            "roles": roles,
            "positions": positions,
            "notes": notes,
            "output": output::describe(self, allowance),
            "load": self.load(),
            "messages": messages::describe(self, allowance),
        })
    }

    fn check(&self, check: &CheckResult, allowance: &mut Allowance) -> Value {
        json!({
            "name": allowance.text(check.name.name()),
            "demand": allowance.text(&check.demand),
            "promised": check.promised,
            "result": check.result,
            "reason": check.reason.as_ref().map(|it| allowance.text(it)),
            "witness": check.witness.as_ref().map(|it| witness::describe(it, allowance)),
        })
    }

    fn varied(&self, allowance: &mut Allowance) -> Vec<[String; 3]> {
        let varied = allowance.first(&self.result.varied, MOST_VARIED, "speeds and sizes");
        let row = |it: &Varied| [&it.key, &it.value, &it.usual].map(|it| allowance.text(it));
        varied.iter().map(row).collect()
    }

    fn faults(&self, allowance: &mut Allowance) -> Vec<Value> {
        let focus = self.focus();
        let distance = |(_, (it, _)): &(usize, (&Episode, &FaultResult))| match it.strike_at(focus)
        {
            Some(_) => 0,
            None => it.start.map_or(u64::MAX, |it| it.abs_diff(focus)),
        };
        let all = self
            .record
            .episodes
            .iter()
            .zip(&self.result.faults)
            .enumerate();
        let kept = allowance.nearest(all, MOST_FAULTS, "faults", distance);
        let describe = |(number, (episode, result)): (usize, (&Episode, &FaultResult))| {
            let strike = episode.strike.iter();
            let places = strike
                .clone()
                .flat_map(|it| &it.places)
                .map(|it| it.index());
            let others = strike.flat_map(|it| &it.others).map(|it| it.index());
            json!({
                "number": number,
                "kind": episode.fault.kind(),
                "text": allowance.text(&result.to_string()),
                "applied": result.applied,
                "start": result.start_s,
                "end": result.end_s,
                "places": places.collect::<Vec<_>>(),
                "others": others.collect::<Vec<_>>(),
                "oneWay": episode.fault.effect.is_one_way(),
            })
        };
        kept.into_iter().map(describe).collect()
    }

    /// For each place, rows of a time and the `fields` of its state from then on. Where a place
    /// has more than its share of `usual`, the last state in each span of time stands for the span.
    fn by_place<T>(
        &self,
        changes: impl Iterator<Item = (usize, u64, T)>,
        usual: usize,
        what: &str,
        allowance: &mut Allowance,
        fields: impl Fn(T) -> Vec<Value>,
    ) -> Vec<Vec<Vec<Value>>> {
        let topology = &self.setup.topology;
        let share = allowance
            .of(usual)
            .div_ceil(topology.hosts() * topology.services().len());
        let span = self.length().div_ceil(share as u64);
        let mut places: Vec<Vec<(u64, T)>> = topology.places().map(|_| Vec::new()).collect();
        let mut is_thinned = vec![false; places.len()];
        for (place, time, state) in changes {
            let changes = &mut places[place];
            changes.pop_if(|(previous, _)| match is_thinned[place] {
                true => previous.div_ceil(span) == time.div_ceil(span),
                false => *previous == time,
            });
            changes.push((time, state));
            if changes.len() > share && !is_thinned[place] {
                is_thinned[place] = true;
                changes.reverse();
                changes.dedup_by_key(|(time, _)| time.div_ceil(span));
                changes.reverse();
            }
        }
        if is_thinned.contains(&true) {
            let span = time(span as f64 / 1e6);
            allowance.omit(format!(
                "Of a process's {what}, only the last in each {span} is kept."
            ));
        }
        let row = |(time, state)| [vec![json!(seconds(time))], fields(state)].concat();
        places
            .into_iter()
            .map(|it| it.into_iter().map(row).collect())
            .collect()
    }

    fn load(&self) -> Value {
        let duration = (self.setup.duration.as_nanos() as u64).min(self.length());
        let bars = (self.result.ops.total() / OPERATIONS_PER_BAR).clamp(10, MOST_BARS);
        let width = round_step(duration / bars);
        let side = |side: &Side| {
            let bar = |samples| {
                let (counts, latency) = (outcomes(samples), latency(samples));
                let late = self.served_late(samples);
                json!([
                    counts.ok - late,
                    late,
                    counts.failed,
                    counts.unknown,
                    latency.p50,
                    latency.max
                ])
            };
            let bars = side
                .spans(width, duration.div_ceil(width) as usize)
                .map(bar);
            json!({"name": side.name, "bars": bars.collect::<Vec<_>>()})
        };
        json!({"end": seconds(duration), "width": seconds(width), "sides": self.sides().iter().map(side).collect::<Vec<_>>()})
    }
}
