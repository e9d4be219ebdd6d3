//! A broker's session with the coordinator, and its view of the cluster.
//!
//! It never infers from the outcome of a write what the coordinator holds. After each write, and
//! each notification, it looks again, and the broker takes its next step from what it then sees.

use std::{
    future::poll_fn,
    path::PathBuf,
    rc::Rc,
    task::{Context, Poll, ready},
    time::Duration,
};

use caplab_coordinator::{
    client::{Client, Event, Failure, Options, Ticket},
    wire::{CreateMode, ErrorCode, Request, Response},
};
use caplab_env::{Env, Instant, Timer};
use caplab_journal::identity::{ClusterId, Stranger};

use crate::{
    cluster::{Cluster, Epoch, FORMAT, View},
    config::Config,
    error::Error,
    instruments::SESSION_EXPIRED,
    reports::{self, Report, State},
};

/// The pause after a refusal that would only repeat.
const REFUSAL_PAUSE: Duration = Duration::from_secs(1);

enum Awaiting {
    Nothing,
    Cluster(Ticket),
    Sessions(Ticket, Rc<Cluster>, i32),
    Write(Ticket),
}

pub(crate) struct Registry {
    env: Env,
    client: Client,
    timer: Timer,
    cluster_path: String,
    sessions_path: String,
    /// The cluster that this broker has data of, if it has any.
    cluster_id: Option<ClusterId>,
    directory: PathBuf,
    pub(crate) view: View,
    /// The JSON that was last read, and what it says. Many looks find only the sessions changed.
    decoded: Option<(Vec<u8>, Rc<Cluster>)>,
    awaiting: Awaiting,
    stale: bool,
    looks: u64,
    retry_at: Instant,
}

impl Registry {
    pub(crate) fn new(env: &Env, config: &Config, cluster_id: Option<ClusterId>) -> Self {
        let mut options = Options::new(config.coordinators.clone(), config.session_timeout);
        options.first_server = config.first_coordinator;
        let path = config.path.trim_end_matches('/');
        Self {
            env: env.clone(),
            client: Client::new(env, options),
            timer: env.timer(),
            cluster_path: format!("{path}/cluster"),
            sessions_path: format!("{path}/sessions"),
            cluster_id,
            directory: config.directory.clone(),
            view: View::default(),
            decoded: None,
            awaiting: Awaiting::Nothing,
            stale: true,
            looks: 0,
            retry_at: Instant::ZERO,
        }
    }

    /// Asks for another look.
    pub(crate) fn refresh(&mut self) {
        self.stale = true;
    }

    /// The number of the first look that begins from now on.
    pub(crate) fn next_look(&self) -> u64 {
        self.looks + 1
    }

    /// Whether the view is the latest known, and no write is under way.
    pub(crate) fn can_write(&self) -> bool {
        !self.stale && matches!(self.awaiting, Awaiting::Nothing)
    }

    /// Replaces the state that the view shows, and creates an ephemeral node, in one transaction.
    pub(crate) fn write(&mut self, cluster: Option<&Cluster>, session: Option<&str>) {
        if let Some(next) = cluster {
            self.env.instruments().state(|| Report::Writes {
                next: State::new(next).into(),
                now: self.env.now(),
            });
        }
        let update =
            |it: &Cluster| Request::set_data(&self.cluster_path, it.encode(), self.view.version);
        let create = |name| {
            let path = format!("{}/{name}", self.sessions_path);
            Request::create(path, "", CreateMode::Ephemeral)
        };
        let parts = cluster.map(update).into_iter().chain(session.map(create));
        self.awaiting = Awaiting::Write(self.client.submit(Request::Multi(parts.collect())));
    }

    /// Ends the session, so that the others take over at once.
    pub(crate) async fn close(&mut self) {
        if self.client.server().is_some() {
            let closing = self.client.call(Request::Close);
            // Failing that, the session expires.
            let _ = self.env.timeout(REFUSAL_PAUSE, closing).await;
        }
    }

    /// Waits for a view that a write can be based on.
    pub(crate) async fn next_view(&mut self) -> Result<(), Error> {
        poll_fn(|context| self.poll(context)).await
    }

    /// Ready when there is a new view. Poll it again after a write or a refresh.
    pub(crate) fn poll(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Error>> {
        loop {
            if self.stale
                && matches!(self.awaiting, Awaiting::Nothing)
                && self.client.server().is_some()
                && self.timer.poll_until(context, self.retry_at).is_ready()
            {
                self.look();
            }
            match ready!(self.client.poll_event(context)) {
                Event::Expired => {
                    self.env.instruments().probe(&SESSION_EXPIRED);
                    self.client.renew();
                    self.stale = true;
                }
                Event::Watch(..) => self.stale = true,
                Event::Reply(ticket, outcome) => {
                    let has_news = self.answered(ticket, outcome)?;
                    if has_news {
                        return Poll::Ready(Ok(()));
                    }
                }
                _ => {}
            }
        }
    }

    fn look(&mut self) {
        (self.stale, self.looks) = (false, self.looks + 1);
        self.client.submit(Request::Sync { path: "/".into() });
        self.awaiting = Awaiting::Cluster(self.client.submit(Request::GetData {
            path: self.cluster_path.clone(),
            watch: true,
        }));
        self.client.submit(Request::GetChildren {
            path: self.sessions_path.clone(),
            watch: true,
            with_stat: false,
        });
    }

    /// Gives whether the answer completes a look.
    fn answered(
        &mut self,
        ticket: Ticket,
        outcome: Result<Response, Failure>,
    ) -> Result<bool, Error> {
        use Awaiting::{Cluster, Nothing, Sessions, Write};
        if !matches!(self.awaiting, Cluster(it) | Sessions(it, ..) | Write(it) if it == ticket) {
            return Ok(false);
        }
        match (std::mem::replace(&mut self.awaiting, Nothing), outcome) {
            (Cluster(_), Ok(Response::Data(data, stat))) => {
                let cluster = self.decode(&data.unwrap_or_default())?;
                self.awaiting = Sessions(ticket + 1, cluster, stat.version);
            }
            (Cluster(_), Err(Failure::Refused(ErrorCode::NoNode))) => self.found()?,
            (Sessions(_, cluster, version), Ok(Response::Children(names, _))) => {
                self.cluster_id = Some(ClusterId(cluster.id));
                self.view = View {
                    cluster,
                    sessions: names.into_iter().collect(),
                    look: self.looks,
                    version,
                };
                let view = || reports::View::new(version, &self.view.cluster, &self.view.sessions);
                (self.env.instruments()).state(|| Report::Sees(view().into()));
                return Ok(true);
            }
            (_, outcome) => self.look_again(outcome),
        }
        Ok(false)
    }

    fn look_again(&mut self, outcome: Result<Response, Failure>) {
        use ErrorCode::{BadVersion, NodeExists, RolledBack, SessionExpired};
        self.stale = true;
        let refusal = match outcome {
            Ok(Response::Multi(parts)) => {
                (parts.into_iter().filter_map(Result::err)).find(|code| *code != RolledBack)
            }
            Err(Failure::Refused(code)) => Some(code),
            _ => None,
        };
        if let Some(code) =
            refusal.filter(|it| ![BadVersion, NodeExists, SessionExpired].contains(it))
        {
            tracing::warn!("the coordinator refuses {}: {code}", self.cluster_path);
            self.retry_at = self.env.now() + REFUSAL_PAUSE;
        }
    }

    /// Starts a new cluster. Of the brokers that try at once, one succeeds.
    fn found(&mut self) -> Result<(), Error> {
        if let Some(own) = self.cluster_id {
            let directory = self.directory.display();
            let cause = format!("it is missing, and {directory} belongs to cluster {own}");
            return Err(self.foreign(cause));
        }
        let sessions = format!("{}/", self.sessions_path);
        for (end, _) in sessions.match_indices('/').skip(1) {
            let parent = Request::create(&sessions[..end], "", CreateMode::Persistent);
            self.client.submit(parent);
        }
        let cluster = Cluster::new(self.env.random()).encode();
        let create = Request::create(&self.cluster_path, cluster, CreateMode::Persistent);
        self.awaiting = Awaiting::Write(self.client.submit(create));
        Ok(())
    }

    fn decode(&mut self, data: &[u8]) -> Result<Rc<Cluster>, Error> {
        let cluster = match &self.decoded {
            Some((json, cluster)) if json == data => cluster.clone(),
            _ => {
                let cluster = serde_json::from_slice(data).map_err(|it| self.foreign(it))?;
                self.decoded
                    .insert((data.to_vec(), Rc::new(cluster)))
                    .1
                    .clone()
            }
        };
        if cluster.format > FORMAT {
            return Err(self.foreign("a newer release wrote it"));
        }
        // Going on would delete every log as that of a topic that no longer exists.
        let met = ClusterId(cluster.id);
        if let Some(own) = self.cluster_id.filter(|it| *it != met) {
            return Err(Error::Stranger(Stranger {
                directory: self.directory.clone(),
                own,
                met,
                witness: format!("the coordinator's node {} belongs", self.cluster_path),
                settings: "zookeeper.connect",
            }));
        }
        self.check_age(&cluster, self.view.cluster.epoch)?;
        Ok(cluster)
    }

    /// Refuses a state from before an epoch that this broker has `seen`, as from an old backup. It
    /// would issue epochs a second time, and the logs of later topics would be deleted.
    pub(crate) fn check_age(&self, cluster: &Cluster, seen: Epoch) -> Result<(), Error> {
        if cluster.epoch < seen {
            let epoch = cluster.epoch;
            return Err(self.foreign(format!("it has gone back from epoch {seen} to {epoch}")));
        }
        Ok(())
    }

    fn foreign(&self, cause: impl ToString) -> Error {
        Error::ForeignNode {
            path: self.cluster_path.clone(),
            cause: cause.to_string(),
        }
    }
}
