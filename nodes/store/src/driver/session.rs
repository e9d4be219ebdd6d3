//! A session with the coordinator, and a view of the store's two nodes there.
//!
//! It never infers from the outcome of a write what the coordinator holds. After each write, and
//! each notification, it reads both nodes again, and its owner takes one step from what it sees. A
//! write with an unknown outcome then needs no special care.

use std::{
    rc::Rc,
    task::{Context, Poll, ready},
    time::Duration,
};

use caplab_coordinator::{
    client::{self, Client, Event, Failure, Ticket},
    wire::{ANY_VERSION, Acl, CreateMode, ErrorCode, Identity, Request, Response},
};
use caplab_env::{Env, Instant, Step};

use crate::{
    config::Config,
    error::Error,
    instruments::{SESSION_EXPIRED, STALE_ELECTION_VIEW},
    protocol::News,
    registry::{self, Claim, Registry, View, Write},
    report::Report,
};

enum Awaiting {
    Nothing,
    /// The claim's data, whose ticket this is, and then the registry's.
    Claim(Ticket),
    /// With the claim, and whether this session owns it.
    Registry(Ticket, Option<(Claim, bool)>),
    Write(Ticket),
}

pub(crate) struct Session {
    env: Env,
    client: Client,
    /// Whether it has made requests since it was last polled.
    pub(crate) has_requests: bool,
    timeout: Duration,
    acl: Vec<Acl>,
    claim_path: String,
    registry_path: String,
    view: Option<Rc<View>>,
    stale: bool,
    awaiting: Awaiting,
    retry_after: Instant,
    /// From when the session may have expired unnoticed.
    pub(crate) doubtful_from: Instant,
}

impl Session {
    pub(crate) fn new(env: &Env, config: &Config) -> Self {
        let mut options = client::Options::new(config.coordinators.clone(), config.session_timeout);
        options.first_server = config.first_coordinator;
        let mut acl = Acl::open();
        if let Some(password) = &config.coordinator_password {
            options.credentials = vec![("digest".into(), password.clone().into())];
            acl = vec![Acl::new(Acl::ALL, Identity::new("auth", ""))];
        }
        let path = config.path.trim_end_matches('/');
        Self {
            env: env.clone(),
            client: Client::new(env, options),
            has_requests: false,
            timeout: config.session_timeout,
            acl,
            claim_path: format!("{path}/master"),
            registry_path: format!("{path}/registry"),
            view: None,
            stale: true,
            awaiting: Awaiting::Nothing,
            retry_after: Instant::ZERO,
            doubtful_from: Instant::ZERO,
        }
    }

    /// The latest view, which may be out of date.
    pub(crate) fn view(&self) -> Option<&Rc<View>> {
        self.view.as_ref()
    }

    /// Drops the view, after a time in which the session was not polled.
    pub(crate) fn forget(&mut self) {
        (self.view, self.stale, self.awaiting) = (None, true, Awaiting::Nothing);
    }

    /// Starts a read if one is due. If the view is not one to [write](Self::write) on, the error
    /// says when to ask again, should no news come before.
    pub(crate) fn refresh(&mut self) -> Result<(), Instant> {
        if self.client.server().is_none() || !matches!(self.awaiting, Awaiting::Nothing) {
            return Err(Instant::NEVER);
        }
        if self.env.now() < self.retry_after {
            return Err(self.retry_after);
        }
        if std::mem::take(&mut self.stale) {
            self.look();
            return Err(Instant::NEVER);
        }
        Ok(())
    }

    /// It takes effect only if the registry is still as the view has it.
    pub(crate) fn write(&mut self, write: Write) {
        let path = &self.registry_path;
        let (Write::Registry(to) | Write::Claim(to, _) | Write::Withdraw(to)) = &write;
        let update = match self.view.as_ref().and_then(|view| view.version) {
            Some(version) => Request::set_data(path, registry::encode(to), version),
            None => {
                for (end, _) in path.match_indices('/').skip(1) {
                    self.client
                        .submit(Request::create(&path[..end], "", CreateMode::Persistent));
                }
                self.create(path, registry::encode(to), CreateMode::Persistent)
            }
        };
        let request = match write {
            Write::Registry(_) => update,
            Write::Claim(_, claim) => {
                let claim = registry::encode(&claim);
                let create = self.create(&self.claim_path, claim, CreateMode::Ephemeral);
                Request::Multi(vec![update, create])
            }
            Write::Withdraw(_) => {
                let claim = self
                    .view()
                    .and_then(|view| Some(view.claim.as_ref()?.token));
                self.env.instruments().state(|| Report::Withdrew { claim });
                let (path, version) = (self.claim_path.clone(), ANY_VERSION);
                Request::Multi(vec![update, Request::Delete { path, version }])
            }
        };
        self.has_requests = true;
        self.awaiting = Awaiting::Write(self.client.submit(request));
    }

    /// Ends the session, which frees its claim at once.
    pub(crate) async fn close(&mut self) {
        if self.client.server().is_some() {
            let closing = self.client.call(Request::Close);
            // Failing that, the session expires.
            let _ = self.env.timeout(self.timeout / 2, closing).await;
        }
    }

    /// Ready when something has happened. Call [`refresh`](Self::refresh) then.
    pub(crate) fn poll(&mut self, context: &mut Context<'_>) -> Poll<Result<News, Error>> {
        self.has_requests = false;
        match ready!(self.client.poll_event(context)) {
            Event::Connected(_) => self.doubtful_from = Instant::NEVER,
            // The client bears two thirds of the timeout in silence.
            Event::Disconnected => self.doubtful_from = self.env.now() + self.timeout / 3,
            Event::Expired => {
                self.env.instruments().probe(&SESSION_EXPIRED);
                let text = "lost its session with the coordinator, and its watches with it";
                self.env.instruments().step(|| Step::new(text));
                (self.env.instruments()).state(|| Report::Saw { own_claim: None });
                self.client.renew();
                // The watches ended with the session.
                self.stale |= !self.env.instruments().planted(&STALE_ELECTION_VIEW);
                return Poll::Ready(Ok(News::Expired));
            }
            Event::Watch(..) => self.stale = true,
            Event::Reply(ticket, outcome) => return Poll::Ready(self.answered(ticket, outcome)),
        }
        Poll::Ready(Ok(News::Other))
    }

    fn look(&mut self) {
        self.has_requests = true;
        // A replica that has lost its promise relies on seeing the latest epoch.
        self.client.submit(Request::Sync { path: "/".into() });
        let paths = || [self.claim_path.clone(), self.registry_path.clone()];
        for path in paths() {
            // Unlike a read of its data, this leaves a watch on a node that is missing.
            self.client.submit(Request::Exists { path, watch: true });
        }
        let [claim, _] =
            paths().map(|path| self.client.submit(Request::GetData { path, watch: false }));
        self.awaiting = Awaiting::Claim(claim);
    }

    fn answered(
        &mut self,
        ticket: Ticket,
        outcome: Result<Response, Failure>,
    ) -> Result<News, Error> {
        let (Awaiting::Claim(awaited) | Awaiting::Registry(awaited, _) | Awaiting::Write(awaited)) =
            self.awaiting
        else {
            return Ok(News::Other);
        };
        if ticket != awaited {
            return Ok(News::Other);
        }
        let awaiting = std::mem::replace(&mut self.awaiting, Awaiting::Nothing);
        let node = match (outcome, &awaiting) {
            (outcome, Awaiting::Write(_)) => return Ok(self.look_again(failure_of(outcome))),
            (Ok(Response::Data(data, stat)), _) => Some((data, stat)),
            (Err(Failure::Refused(ErrorCode::NoNode)), _) => None,
            (outcome, _) => return Ok(self.look_again(outcome.err())),
        };
        let Awaiting::Registry(_, claim) = awaiting else {
            let claim = match node {
                Some((data, stat)) => {
                    let owned = Some(stat.ephemeral_owner) == self.client.session();
                    Some((registry::decode(&self.claim_path, data)?, owned))
                }
                None => None,
            };
            self.awaiting = Awaiting::Registry(ticket + 1, claim);
            return Ok(News::Other);
        };
        let (registry, version) = match node {
            Some((data, stat)) => (
                registry::decode(&self.registry_path, data)?,
                Some(stat.version),
            ),
            None => (Registry::default(), None),
        };
        let own_claim = claim.as_ref().filter(|it| it.1).map(|it| it.0.token);
        self.env.instruments().state(|| Report::Saw { own_claim });
        let view = Rc::new(View {
            owns_claim: own_claim.is_some(),
            claim: claim.map(|(claim, _)| claim),
            registry,
            version,
        });
        Ok(News::Seen(self.view.insert(view).clone()))
    }

    fn look_again(&mut self, failure: Option<Failure>) -> News {
        use ErrorCode::{BadVersion, NoNode, NodeExists, SessionExpired};
        self.stale = true;
        // A lost race or a lost connection has its own pace. Any other refusal would repeat.
        if let Some(Failure::Refused(code)) = failure
            && !matches!(code, BadVersion | NoNode | NodeExists | SessionExpired)
        {
            tracing::warn!("the coordinator refuses {}: {code}", self.registry_path);
            self.retry_after = self.env.now() + self.timeout;
        }
        News::Other
    }

    fn create(&self, path: &str, data: bytes::Bytes, mode: CreateMode) -> Request {
        Request::Create {
            path: path.to_owned(),
            data: Some(data),
            acl: self.acl.clone(),
            mode,
            with_stat: false,
        }
    }
}

/// Why a write, or the part of a multi that was to blame, failed.
fn failure_of(outcome: Result<Response, Failure>) -> Option<Failure> {
    match outcome {
        Ok(Response::Multi(parts)) => {
            let mut codes = parts.into_iter().filter_map(Result::err);
            codes
                .find(|code| *code != ErrorCode::RolledBack)
                .map(Failure::Refused)
        }
        outcome => outcome.err(),
    }
}
