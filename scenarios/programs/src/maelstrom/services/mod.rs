//! The services that nodes may build on.

use caplab_env::Env;
use serde_json::Value;

/// The state of all services in one run.
#[derive(Default)]
pub(crate) struct Services;

impl Services {
    pub(crate) const NAMES: [&str; 4] = ["lin-kv", "seq-kv", "lww-kv", "lin-tso"];

    /// The body of the reply that `service` gives to `sender`, without `in_reply_to`. An error is a
    /// clause on what is wrong with the request, with the sender as its subject.
    pub(crate) fn answer(
        &mut self,
        _env: &Env,
        _service: &str,
        _sender: &str,
        _request: &Value,
    ) -> Result<Value, String> {
        Err("asked a service".to_owned())
    }
}
