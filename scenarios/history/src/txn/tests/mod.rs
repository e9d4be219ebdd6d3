mod brute_force;
mod cases;
mod random;

use super::{Consistency, list_append, rw_register};
use crate::{Finding, History};

fn judge(history: &History, has_lists: bool, model: Consistency) -> Finding {
    (if has_lists { list_append } else { rw_register })(history, &[model])
}
