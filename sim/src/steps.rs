//! The steps that processes tell of, as a trace keeps them.

use caplab_env::{Step, StepKind};
use caplab_faults::Place;

use crate::{
    Detail,
    details::{read_number, write_number},
};

/// A process has taken a step.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Taken {
    /// When.
    pub time: u64,
    /// Which process.
    pub place: Place,
    /// What it did.
    pub step: Step,
}

impl Detail for Taken {
    type Common = (Place, StepKind);

    fn time(&self) -> u64 {
        self.time
    }

    fn pack(self, out: &mut Vec<u8>) -> Self::Common {
        for text in [&self.step.log, &self.step.entry, &self.step.text] {
            write_number(text.len() as u64, out);
            out.extend_from_slice(text.as_bytes());
        }
        (self.place, self.step.kind)
    }

    fn unpack(time: u64, (place, kind): Self::Common, bytes: &mut &[u8]) -> Self {
        let [log, entry, text] = [(); 3].map(|()| {
            let length = read_number(bytes) as usize;
            String::from_utf8_lossy(bytes.split_off(..length).unwrap_or_default()).into_owned()
        });
        let mut step = Step::with(kind, text).in_log(log);
        step.entry = entry;
        Self { time, place, step }
    }
}
