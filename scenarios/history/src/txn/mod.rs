//! Checks transactions for the anomalies that a consistency model forbids.

mod consistency;

pub use self::consistency::Consistency;
use crate::{Finding, History};

/// Judges transactions of `r` and `append` on lists by each of `models`.
pub fn list_append(_history: &History, _models: &[Consistency]) -> Finding {
    Finding::Unknown("dependencies between transactions are not inferred yet".to_owned())
}

/// Judges transactions of `r` and `w` on registers by each of `models`.
pub fn rw_register(history: &History, models: &[Consistency]) -> Finding {
    list_append(history, models)
}
