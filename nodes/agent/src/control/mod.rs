//! Central control, through three nodes of the coordinator for each agent. All hold JSON.
//!
//! | Node | Written by | Holds |
//! |---|---|---|
//! | `flows/AGENT` | Operators | The settings of each centrally set logical node |
//! | `status/AGENT` | The agent | The health of each logical node, and what the agent allows |
//! | `alive/AGENT` | The agent | Which directory has the name. It ends with the agent's session |
//!
//! The last two keep a machine's health apart from that of its logical nodes.

mod link;
mod operator;
mod saved;

use std::{collections::BTreeMap, time::Duration};

use bytes::Bytes;
use caplab_coordinator::{
    client::{Client, Failure, Options},
    wire::{CreateMode, ErrorCode, Request, Response, Stat, Zxid},
};
use caplab_env::{Address, Env};
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub(crate) use self::link::Link;
pub use self::operator::{ControlError, Operator, Row};
use crate::{Allow, Flow, NodeStatus, check_name};

const FLOWS: &str = "flows";
const STATUS: &str = "status";
const ALIVE: &str = "alive";

/// Where agents and operators meet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Control {
    /// The coordinator's client addresses. There must be one at least.
    pub coordinators: Vec<Address>,
    /// The coordinator's node under which they meet.
    pub path: String,
    /// How long a silent agent counts as alive.
    pub session_timeout: Duration,
    /// How often an agent reports, while anything changes.
    pub report_every: Duration,
}

impl Control {
    /// The defaults for this coordinator.
    pub fn new(coordinators: Vec<Address>) -> Self {
        Self {
            coordinators,
            path: "/agents".to_owned(),
            session_timeout: Duration::from_secs(10),
            report_every: Duration::from_secs(1),
        }
    }

    /// Names a setting that cannot work, if there is one.
    pub fn check(&self) -> Result<(), String> {
        let below_root = self.path.trim_end_matches('/').strip_prefix('/');
        if !below_root.is_some_and(|it| it.split('/').all(|name| check_name(name).is_ok())) {
            return Err(format!("the path {:?} must be like \"/agents\"", self.path));
        }
        let least = Duration::from_millis(10);
        if self.coordinators.is_empty() || self.session_timeout.min(self.report_every) < least {
            return Err(
                "central control needs a coordinator, and times of 10 ms or more".to_owned(),
            );
        }
        Ok(())
    }

    fn client(&self, env: &Env) -> Client {
        Client::new(
            env,
            Options::new(self.coordinators.clone(), self.session_timeout),
        )
    }

    fn folder(&self, folder: &str) -> String {
        format!("{}/{folder}", self.path.trim_end_matches('/'))
    }

    fn node(&self, folder: &str, agent: &str) -> String {
        format!("{}/{agent}", self.folder(folder))
    }
}

/// An agent's centrally set flows. Each is read on its own, so that a bad one stops no other.
pub(crate) type Assignment = BTreeMap<String, Value>;

/// Refuses more centrally set nodes than one report has room for.
pub(crate) fn check_count(nodes: usize) -> Result<(), String> {
    const MOST_NODES: usize = 256;
    match nodes <= MOST_NODES {
        true => Ok(()),
        false => Err(format!("an agent takes at most {MOST_NODES} logical nodes")),
    }
}

pub(crate) fn flow_of(settings: &Value) -> Result<Flow, String> {
    Flow::deserialize(settings).map_err(|error| error.to_string())
}

pub(crate) fn settings_of(flow: &Flow) -> Value {
    serde_json::to_value(flow).expect("flows serialise")
}

/// An agent writes it with settings that it only borrows.
#[derive(Serialize, Deserialize)]
#[serde(default)]
struct Report<Settings = Value> {
    /// The transaction that last changed the assignment which the agent has taken up.
    assignment: Zxid,
    allow: Allow,
    nodes: BTreeMap<String, NodeReport<Settings>>,
}

impl<Settings> Default for Report<Settings> {
    fn default() -> Self {
        Self {
            assignment: 0,
            allow: Allow::default(),
            nodes: BTreeMap::new(),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct NodeReport<Settings = Value> {
    #[serde(flatten)]
    pub(crate) status: NodeStatus,
    /// The settings of a node from the agent's own file.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) own: Option<Settings>,
}

fn encode(value: &impl Serialize) -> Bytes {
    serde_json::to_vec(value)
        .expect("settings and reports serialise")
        .into()
}

async fn read(client: &mut Client, path: String) -> Result<Option<(Bytes, Stat)>, Failure> {
    match client.call(Request::GetData { path, watch: false }).await {
        Ok(Response::Data(data, stat)) => Ok(Some((data.unwrap_or_default(), stat))),
        Ok(_) | Err(Failure::Refused(ErrorCode::NoNode)) => Ok(None),
        Err(failure) => Err(failure),
    }
}

/// Creates a node, and those above it that are missing.
async fn create(
    client: &mut Client,
    path: &str,
    data: Bytes,
    mode: CreateMode,
) -> Result<(), Failure> {
    let request = Request::create(path, data, mode);
    match client.call(request.clone()).await {
        Err(Failure::Refused(ErrorCode::NoNode)) => {}
        outcome => return outcome.map(drop),
    }
    for (end, _) in path.match_indices('/').skip(1) {
        match client
            .call(Request::create(&path[..end], "", CreateMode::Persistent))
            .await
        {
            Ok(_) | Err(Failure::Refused(ErrorCode::NodeExists)) => {}
            Err(failure) => return Err(failure),
        }
    }
    client.call(request).await.map(drop)
}
