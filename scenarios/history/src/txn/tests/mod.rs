mod brute_force;
mod cases;
mod orders;
mod random;

use super::{Consistency, check};
use crate::{Finding, History, Model};

fn judge(history: &History, has_lists: bool, model: Consistency) -> Finding {
    let objects = if has_lists {
        Model::ListAppend
    } else {
        Model::RwRegister
    };
    let verdict = check(history, objects, &[model]);
    assert!(!verdict.is_order_open, "{model} was left open");
    verdict.finding
}
