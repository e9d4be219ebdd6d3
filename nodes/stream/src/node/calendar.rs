//! Telling what is old, by a wall clock that may be set wrongly.
//!
//! A step forward would make every record look old at once. So a step is believed only once it has
//! stood for the whole retention time, when all that was written before it really is that old.

use std::time::Duration;

use caplab_env::Instant;

/// A smaller difference between the two clocks is drift.
const STEP_MS: i64 = 1_000;

#[derive(Default)]
pub(crate) struct Calendar {
    /// Each lead that the wall clock has had over the monotonic one, rising, and when it ended.
    leads: Vec<(i64, Instant)>,
}

fn millis(time: Duration) -> i64 {
    time.as_millis().try_into().unwrap_or(i64::MAX)
}

impl Calendar {
    /// Takes a reading of both clocks.
    pub(crate) fn observe(&mut self, now: Instant, wall_ms: i64) {
        let lead = wall_ms - millis(now - Instant::ZERO);
        self.leads.retain(|it| it.0 <= lead);
        if let Some((latest, ended)) = self.leads.last_mut() {
            if lead - *latest <= STEP_MS {
                return *ended = Instant::NEVER;
            }
            *ended = now.min(*ended);
        }
        self.leads.push((lead, Instant::NEVER));
    }

    /// The time since 1970, in milliseconds, before which things are older than `age`.
    pub(crate) fn horizon(&self, now: Instant, age: Duration) -> i64 {
        let mut leads = self.leads.iter();
        let least = leads.find(|(_, ended)| *ended >= now || now - *ended <= age);
        least.map_or(i64::MIN, |(lead, _)| {
            (lead + millis(now - Instant::ZERO)).saturating_sub(millis(age))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_step_back_is_believed_at_once_and_a_step_forward_when_it_has_stood() {
        let mut calendar = Calendar::default();
        let readings = [(0, 500), (10, 9_010), (60, 9_060), (71, 9_071), (80, 300)];
        let horizons = readings.map(|(now, wall)| {
            let now = Instant::ZERO + Duration::from_secs(now);
            calendar.observe(now, wall * 1_000);
            calendar.horizon(now, Duration::from_secs(60)) / 1_000
        });
        assert_eq!(horizons, [440, 450, 500, 9_011, 240]);
    }
}
