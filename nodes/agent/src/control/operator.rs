//! The operator's side of central control: change any agent's flows, and see them all.

use std::collections::BTreeSet;

use caplab_coordinator::{
    client::{Client, Event, Failure},
    wire::{CreateMode, ErrorCode, Request, Response, Stat},
};
use caplab_env::Env;
use futures::FutureExt;
use serde::{Serialize, de::DeserializeOwned};

use super::{
    ALIVE, Assignment, Control, FLOWS, Report, STATUS, check_count, create, encode, flow_of, read,
    settings_of,
};
use crate::{Flow, NodeStatus, State, check_name};

/// Why an [`Operator`] could not do something.
#[derive(Debug, thiserror::Error)]
pub enum ControlError {
    /// The request is wrong, and nothing was changed.
    #[error("{0}")]
    Refused(String),
    /// The coordinator failed. A change may have taken effect if this is [`Failure::Unknown`].
    #[error("the coordinator failed: {0}")]
    Coordinator(#[from] Failure),
}

/// One logical node in the table of all.
#[derive(Clone, Debug, Serialize)]
pub struct Row {
    /// Its agent.
    pub agent: String,
    /// Whether that agent has a session with the coordinator.
    pub agent_alive: bool,
    /// Its name, which is empty in the one row of an agent without nodes.
    pub node: String,
    /// Whether it is set through the coordinator, and not in the agent's file.
    pub central: bool,
    /// Its settings, unless they cannot be read.
    pub flow: Option<Flow>,
    /// What the agent last reported.
    #[serde(flatten)]
    pub status: NodeStatus,
}

/// A session with the coordinator for controlling agents.
pub struct Operator {
    control: Control,
    client: Client,
}

impl Operator {
    /// Connects when it is first used.
    pub fn new(env: &Env, control: Control) -> Self {
        Self {
            client: control.client(env),
            control,
        }
    }

    /// Gives `node` on `agent` the settings that `change` makes of its present ones, where `None`
    /// is no such node, and an error says why they cannot be read.
    /// `change` runs again if another operator gets in between.
    pub async fn set(
        &mut self,
        agent: &str,
        node: &str,
        change: impl Fn(Option<Result<Flow, String>>) -> Result<Option<Flow>, String>,
    ) -> Result<(), ControlError> {
        check_name(agent)
            .and(check_name(node))
            .map_err(ControlError::Refused)?;
        loop {
            self.catch_up().await?;
            let is_alive = self.is_alive(agent).await?;
            let report = self
                .get::<Report>(STATUS, agent)
                .await?
                .unwrap_or_default()
                .0;
            let (mut assignment, stat) = match self.get::<Assignment>(FLOWS, agent).await? {
                Some((assignment, stat)) => (assignment, Some(stat)),
                None => (Assignment::new(), None),
            };
            let edit = |assignment: &mut Assignment| {
                let is_own = report.nodes.get(node).is_some_and(|it| it.own.is_some());
                if is_own && !assignment.contains_key(node) {
                    return Err(format!(
                        "{node} is set in the file of {agent}; change it there"
                    ));
                }
                let before = assignment.remove(node).map(|it| flow_of(&it));
                let Some(flow) = change(before)? else {
                    return Ok(());
                };
                flow.check()?;
                // The agent is the judge. This only spares the operator a wait for its refusal.
                if is_alive && !flow.stopped {
                    report.allow.check(&flow)?;
                }
                check_count(assignment.len() + 1)?;
                assignment.insert(node.to_owned(), settings_of(&flow));
                Ok(())
            };
            edit(&mut assignment).map_err(ControlError::Refused)?;
            let (path, data) = (self.control.node(FLOWS, agent), encode(&assignment));
            let outcome = match stat {
                Some(stat) => self
                    .client
                    .call(Request::set_data(path, data, stat.version))
                    .await
                    .map(drop),
                None => create(&mut self.client, &path, data, CreateMode::Persistent).await,
            };
            if !matches!(
                outcome,
                Err(Failure::Refused(
                    ErrorCode::BadVersion | ErrorCode::NodeExists
                ))
            ) {
                return Ok(outcome?);
            }
        }
    }

    /// Every logical node of every agent, by agent and name.
    pub async fn table(&mut self) -> Result<Vec<Row>, ControlError> {
        self.catch_up().await?;
        let mut agents = BTreeSet::new();
        for folder in [FLOWS, STATUS] {
            let (path, watch, with_stat) = (self.control.folder(folder), false, false);
            match self
                .client
                .call(Request::GetChildren {
                    path,
                    watch,
                    with_stat,
                })
                .await
            {
                Ok(Response::Children(names, _)) => agents.extend(names),
                Ok(_) | Err(Failure::Refused(ErrorCode::NoNode)) => {}
                Err(failure) => return Err(failure.into()),
            }
        }
        let mut rows = Vec::new();
        for agent in agents {
            match self.rows_of(&agent).await {
                Err(ControlError::Refused(cause)) => rows.push(Row {
                    agent_alive: self.is_alive(&agent).await?,
                    agent,
                    node: String::new(),
                    central: true,
                    flow: None,
                    status: NodeStatus {
                        state: State::Refused,
                        error: Some(cause),
                        ..NodeStatus::default()
                    },
                }),
                outcome => rows.extend(outcome?),
            }
        }
        Ok(rows)
    }

    /// Ends the session.
    pub async fn close(mut self) {
        if self.client.server().is_some() {
            // Failing that, it expires.
            let _ = self.client.call(Request::Close).await;
        }
    }

    async fn rows_of(&mut self, agent: &str) -> Result<Vec<Row>, ControlError> {
        let agent_alive = self.is_alive(agent).await?;
        let (assignment, stat) = self
            .get::<Assignment>(FLOWS, agent)
            .await?
            .unwrap_or_default();
        let (report, _) = self.get::<Report>(STATUS, agent).await?.unwrap_or_default();
        let is_current = report.assignment >= stat.modified_zxid;
        // A deleted node is shown until a live agent has dropped it.
        let reported = report
            .nodes
            .iter()
            .filter(|(_, it)| agent_alive || it.own.is_some());
        let mut names: BTreeSet<_> = assignment
            .keys()
            .chain(reported.map(|it| it.0))
            .cloned()
            .collect();
        if names.is_empty() && agent_alive {
            names.insert(String::new());
        }
        let row = |node: String| {
            let reported = report.nodes.get(&node);
            let own = reported.and_then(|it| it.own.as_ref());
            let mut status = reported.map(|it| it.status.clone()).unwrap_or_default();
            if !agent_alive {
                status.state = State::Unreachable;
            } else if node.is_empty() {
                status.state = State::Running;
            } else if own.is_none() && !is_current {
                status.state = State::Pending;
            }
            Row {
                agent: agent.to_owned(),
                agent_alive,
                central: own.is_none(),
                flow: own
                    .or(assignment.get(&node))
                    .and_then(|it| flow_of(it).ok()),
                node,
                status,
            }
        };
        Ok(names.into_iter().map(row).collect())
    }

    /// Makes the reads that follow as fresh as this moment, in a new session if the last one lapsed.
    async fn catch_up(&mut self) -> Result<(), Failure> {
        while let Some(event) = self.client.event().now_or_never() {
            if event == Event::Expired {
                self.client.renew();
            }
        }
        self.client
            .call(Request::Sync {
                path: "/".to_owned(),
            })
            .await
            .map(drop)
    }

    async fn is_alive(&mut self, agent: &str) -> Result<bool, Failure> {
        Ok(read(&mut self.client, self.control.node(ALIVE, agent))
            .await?
            .is_some())
    }

    async fn get<T: DeserializeOwned>(
        &mut self,
        folder: &str,
        agent: &str,
    ) -> Result<Option<(T, Stat)>, ControlError> {
        let path = self.control.node(folder, agent);
        let Some((data, stat)) = read(&mut self.client, path.clone()).await? else {
            return Ok(None);
        };
        let value = serde_json::from_slice(&data).map_err(|cause| {
            ControlError::Refused(format!(
                "the coordinator's node {path} is not an agent's: {cause}"
            ))
        })?;
        Ok(Some((value, stat)))
    }
}
