//! The services that nodes may build on: three key-value stores, and a source of timestamps.
//!
//! No fault reaches their state. Each store has the anomalies that its name allows, and no others.

mod lww;
mod sequential;
mod store;

use caplab_env::Env;
use serde_json::{Value, json};

use self::{
    lww::LastWriteWins,
    sequential::Sequential,
    store::{Command, Store},
};
use super::quoted;

/// The state of all services in one run.
#[derive(Default)]
pub(crate) struct Services {
    linearizable: Store,
    sequential: Sequential,
    last_write_wins: LastWriteWins,
    timestamps: u64,
}

impl Services {
    pub(crate) const NAMES: [&str; 4] = ["lin-kv", "seq-kv", "lww-kv", "lin-tso"];

    /// The body of the reply that `service` gives to `sender`, without `in_reply_to`. An error is a
    /// clause on what is wrong with the request, with the sender as its subject.
    pub(crate) fn answer(
        &mut self,
        env: &Env,
        service: &str,
        sender: &str,
        request: &Value,
    ) -> Result<Value, String> {
        let flaw =
            |flaw: &str| format!("sent {} to {service}, {flaw}", quoted(&request.to_string()));
        if service == "lin-tso" {
            if request["type"] != "ts" {
                return Err(flaw("which takes only the `type` `ts`"));
            }
            self.timestamps += 1;
            return Ok(json!({"type": "ts_ok", "ts": self.timestamps - 1}));
        }
        let command = Command::read(request)
            .ok_or_else(|| flaw("which takes only the `type` `read`, `write` or `cas`"))?;
        let reply = match service {
            "seq-kv" => self.sequential.apply(env, sender, &command),
            "lww-kv" => self.last_write_wins.apply(env, &command),
            _ => self.linearizable.apply(&command),
        };
        reply.map_err(|full| flaw(&full.to_string()))
    }
}
