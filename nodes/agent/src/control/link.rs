//! The agent's side of central control. Logical nodes never wait for it.

use std::{io, pin::pin, time::Duration};

use bytes::Bytes;
use caplab_coordinator::{
    client::{Client, Event, Failure},
    wire::{ANY_VERSION, CreateMode, ErrorCode, Request, Response, Zxid},
};
use futures::future::{Either, select};

use super::{ALIVE, Assignment, Control, FLOWS, Report, STATUS, create, encode, read, saved};
use crate::{
    instruments::{NAME_TAKEN_OVER, REMEMBERED},
    supervisor::Supervisor,
};

const CLOSE_TIMEOUT: Duration = Duration::from_millis(500);

pub(crate) struct Link<'a> {
    supervisor: &'a Supervisor,
    control: &'a Control,
    client: Client,
    /// What this agent puts in its `alive` node.
    whereabouts: Bytes,
    /// Whether another agent had that node at the last look.
    is_name_taken: bool,
    /// Whether this session has its `alive` node.
    is_registered: bool,
    /// Whether the assignment may have changed since it was read.
    is_stale: bool,
    in_force: Option<Bytes>,
    /// The assignment in force, if it is not on disk yet.
    unsaved: Option<Bytes>,
    assignment: Zxid,
    reported: Bytes,
}

impl<'a> Link<'a> {
    pub(crate) fn new(supervisor: &'a Supervisor, control: &'a Control) -> Self {
        Self {
            supervisor,
            control,
            client: control.client(&supervisor.env),
            whereabouts: Bytes::new(),
            is_name_taken: false,
            in_force: None,
            is_registered: false,
            is_stale: true,
            unsaved: None,
            assignment: 0,
            reported: Bytes::new(),
        }
    }

    /// Starts the flows that the agent last had, and then follows the coordinator. It ends only if
    /// the disk cannot give those.
    pub(crate) async fn obey(&mut self) -> io::Error {
        if let Err(error) = self.recall().await {
            return error;
        }
        let env = &self.supervisor.env;
        let (mut timer, mut was_refused) = (env.timer(), false);
        loop {
            let outcome = match self.client.server() {
                Some(_) => self.exchange().await,
                None => Ok(()),
            };
            if let Err(Failure::Refused(code)) = outcome
                && !was_refused
            {
                tracing::warn!(
                    "the coordinator refused a request under {}: {code}",
                    self.control.path
                );
            }
            was_refused = matches!(outcome, Err(Failure::Refused(_)));
            self.save().await;
            let due = pin!(timer.until(env.now() + self.control.report_every));
            let event = match select(pin!(self.client.event()), due).await {
                Either::Left((event, _)) => event,
                Either::Right(_) => continue,
            };
            self.note(&event);
        }
    }

    /// Ends the session, so that operators see at once that the agent is gone.
    pub(crate) async fn close(&mut self) {
        if self.client.server().is_some() {
            let closing = self.client.call(Request::Close);
            // Failing that, the session expires.
            let _ = self.supervisor.env.timeout(CLOSE_TIMEOUT, closing).await;
        }
    }

    async fn recall(&mut self) -> io::Result<()> {
        let Supervisor { env, config, .. } = self.supervisor;
        self.whereabouts = self.supervisor.whereabouts().await?.into();
        if let Some((data, is_whole)) = saved::read(env, &config.directory).await? {
            self.take_up(&data);
            self.unsaved = (!is_whole).then_some(data);
            env.instruments().probe(&REMEMBERED);
        }
        Ok(())
    }

    fn node(&self, folder: &str) -> String {
        self.control.node(folder, &self.supervisor.config.name)
    }

    /// Gives whether `data` was an assignment.
    fn take_up(&mut self, data: &Bytes) -> bool {
        let assignment = serde_json::from_slice::<Assignment>(data);
        match &assignment {
            Ok(assignment) => {
                self.supervisor.assign(assignment);
                self.in_force = Some(data.clone());
            }
            Err(error) => tracing::warn!("{} is ignored: {error}", self.node(FLOWS)),
        }
        assignment.is_ok()
    }

    /// Keeps the session alive meanwhile, since a slow disk must not end it.
    async fn save(&mut self) {
        let Some(data) = self.unsaved.clone() else {
            return;
        };
        let Supervisor { env, config, .. } = self.supervisor;
        let mut saving = pin!(saved::write(env, &config.directory, data));
        let outcome = loop {
            let event = match select(saving.as_mut(), pin!(self.client.event())).await {
                Either::Left((outcome, _)) => break outcome,
                Either::Right((event, _)) => event,
            };
            self.note(&event);
        };
        match outcome {
            Ok(()) => self.unsaved = None,
            Err(error) => tracing::warn!("{error}"),
        }
    }

    fn note(&mut self, event: &Event) {
        self.is_stale |= matches!(event, Event::Connected(_) | Event::Watch(..));
        if *event == Event::Expired {
            (self.is_registered, self.reported) = (false, Bytes::new());
            self.client.renew();
        }
    }

    async fn exchange(&mut self) -> Result<(), Failure> {
        self.is_registered = self.is_registered || self.register().await?;
        if !self.is_registered {
            return Ok(());
        }
        if self.is_stale {
            self.fetch().await?;
            self.is_stale = false;
            self.save().await;
        }
        self.report().await
    }

    /// Takes the agent's name for this session, unless another agent has it.
    async fn register(&mut self) -> Result<bool, Failure> {
        let path = self.node(ALIVE);
        self.client
            .call(Request::Sync { path: path.clone() })
            .await?;
        let holder = read(&mut self.client, path.clone()).await?.map(|it| it.0);
        if let Some(other) = holder.as_ref().filter(|it| **it != self.whereabouts) {
            if !std::mem::replace(&mut self.is_name_taken, true) {
                tracing::warn!(
                    "the name {} is held by an agent in {:?}, so this one takes no flows from the \
                     coordinator; if that one still runs, give one of them another `name`",
                    self.supervisor.config.name,
                    String::from_utf8_lossy(other)
                );
            }
            return Ok(false);
        }
        self.is_name_taken = false;
        // The report comes first, so that the one of an earlier run never passes for a live one.
        self.report().await?;
        // The session of an earlier run may still hold it.
        if holder.is_some() {
            self.supervisor.env.instruments().probe(&NAME_TAKEN_OVER);
            self.evict_earlier_run().await?;
        }
        let data = self.whereabouts.clone();
        create(&mut self.client, &path, data, CreateMode::Ephemeral).await?;
        Ok(true)
    }

    async fn fetch(&mut self) -> Result<(), Failure> {
        let path = self.node(FLOWS);
        // A server that lags would otherwise undo what an earlier session had read.
        self.client
            .call(Request::Sync { path: path.clone() })
            .await?;
        let watched = self.client.call(Request::Exists {
            path: path.clone(),
            watch: true,
        });
        match watched.await {
            Ok(Response::Stat(stat)) if stat.modified_zxid == self.assignment => return Ok(()),
            // Operators never delete the node, so a coordinator without it has lost its data.
            // Left so, an operator's next change would drop all the other flows.
            Err(Failure::Refused(ErrorCode::NoNode)) => {
                let Some(data) = self.in_force.clone() else {
                    return Ok(());
                };
                return create(&mut self.client, &path, data, CreateMode::Persistent).await;
            }
            outcome => outcome?,
        };
        if let Some((data, stat)) = read(&mut self.client, path).await?
            && self.take_up(&data)
        {
            (self.assignment, self.unsaved) = (stat.modified_zxid, Some(data));
        }
        Ok(())
    }

    async fn report(&mut self) -> Result<(), Failure> {
        let report = encode(&Report {
            // What an operator is told is in force must outlast a restart.
            assignment: if self.unsaved.is_none() {
                self.assignment
            } else {
                0
            },
            allow: self.supervisor.config.allow.clone(),
            nodes: self.supervisor.report(),
        });
        if report != self.reported {
            self.reported = Bytes::new();
            self.publish(&report).await?;
            self.reported = report;
        }
        Ok(())
    }

    /// Names the version that it replaces. A write can be held up until the agent has restarted,
    /// and must not undo the next run's.
    async fn publish(&mut self, report: &Bytes) -> Result<(), Failure> {
        let path = self.node(STATUS);
        loop {
            let Some((_, stat)) = read(&mut self.client, path.clone()).await? else {
                let mode = CreateMode::Persistent;
                return create(&mut self.client, &path, report.clone(), mode).await;
            };
            let update = Request::set_data(&path, report.clone(), stat.version);
            match self.client.call(update).await {
                Err(Failure::Refused(ErrorCode::BadVersion)) => {}
                outcome => return outcome.map(drop),
            }
        }
    }

    /// Removes the `alive` node, unless a later run has reported by the time that this arrives.
    async fn evict_earlier_run(&mut self) -> Result<(), Failure> {
        let (alive, status) = (self.node(ALIVE), self.node(STATUS));
        let report = read(&mut self.client, status.clone()).await?;
        let is_latest = Request::Check {
            path: status,
            version: report.map_or(ANY_VERSION, |it| it.1.version),
        };
        let removal = Request::Delete {
            path: alive,
            version: ANY_VERSION,
        };
        // If the node has gone by itself, that is as good. If it stays, its creation is refused.
        let both = Request::Multi(vec![is_latest, removal]);
        self.client.call(both).await.map(drop)
    }
}
