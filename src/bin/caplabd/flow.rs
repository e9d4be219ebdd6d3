//! `caplabd flow`: central control of the agents' logical nodes.

use std::{io::Write, path::Path, time::Duration};

use caplab_agent::{
    Control, ControlError, Flow, Operator, Reliability, Row, SinkKind, SourceKind, State,
};
use caplab_env::{Address, Env, real};
use caplab_servers::Error;
use serde_json::Value;

/// How long the command waits for the coordinator, and then for an agent to take a change up.
const PATIENCE: Duration = Duration::from_secs(5);
const GLANCE: Duration = Duration::from_millis(50);

pub(crate) const EXAMPLES: &str = "\
Examples:
  caplabd flow create agent-1 web --source file:/var/log/web.log --sink stream:127.0.0.1:9092/events
  caplabd flow change agent-1 web --reliability best-effort --set linger=100ms
  caplabd flow stop agent-1 web
  caplabd flow list";

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(subcommand)]
    action: Option<Action>,
    /// The coordinator's client addresses
    #[arg(
        long,
        global = true,
        value_name = "HOST:PORT,...",
        value_delimiter = ',',
        default_value = "127.0.0.1:2181"
    )]
    coordinators: Vec<Address>,
    /// The coordinator's node under which the agents meet, if their files name one
    #[arg(long, global = true)]
    path: Option<String>,
    /// Print the table as JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show every logical node of every agent; this is the default
    List,
    /// Start a new logical node on an agent
    #[command(mut_arg("source", |it| it.required(true)), mut_arg("sink", |it| it.required(true)))]
    Create(Settings),
    /// Give a logical node other settings; it keeps its spool
    Change(Settings),
    /// Stop a logical node; it keeps its spool and its place in a file
    Stop(Node),
    /// Start a stopped logical node
    Start(Node),
    /// Delete a logical node; its spool stays on the agent's disk
    Delete(Node),
}

#[derive(clap::Args)]
struct Node {
    /// The name in the agent's file
    agent: String,
    /// The logical node's name
    node: String,
}

#[derive(clap::Args)]
struct Settings {
    #[command(flatten)]
    target: Node,
    /// file:PATH, command:PROGRAM..., tcp:[HOST:]PORT or collector:[HOST:]PORT; no HOST is loopback
    #[arg(long)]
    source: Option<SourceKind>,
    /// collector:HOST:PORT,..., files:DIRECTORY, stream:HOST:PORT,.../TOPIC or queue:HOST:PORT,.../QUEUE
    #[arg(long)]
    sink: Option<SinkKind>,
    /// end-to-end (the default), store-on-failure or best-effort
    #[arg(long)]
    reliability: Option<Reliability>,
    /// Any other key of a flow, such as linger=100ms; repeatable
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
}

impl Settings {
    fn apply(&self, mut flow: Flow) -> Result<Flow, String> {
        flow.source = self.source.clone().unwrap_or(flow.source);
        flow.sink = self.sink.clone().unwrap_or(flow.sink);
        flow.reliability = self.reliability.unwrap_or(flow.reliability);
        let mut given = Vec::from_iter(self.reliability.map(|_| "reliability".to_owned()));
        for setting in &self.set {
            let (key, text) = setting
                .split_once('=')
                .ok_or(format!("--set {setting}: write KEY=VALUE"))?;
            let mut settings = serde_json::json!(flow);
            let typed = serde_json::from_str(&text.to_lowercase().replace('_', "")).ok();
            let value = typed.filter(|it: &Value| it.is_boolean() || it.is_number());
            let key = key.trim().to_lowercase().replace('-', "_");
            settings[key.as_str()] = value.unwrap_or(text.into());
            flow = serde_json::from_value(settings)
                .map_err(|cause| format!("--set {setting}: {cause}"))?;
            given.push(key);
        }
        // Judged last, since `--set` can also change the source or the sink.
        for key in &given {
            if let Some(warning) = flow.check_given(key)? {
                eprintln!("{warning}.");
            }
        }
        Ok(flow)
    }
}

impl Action {
    fn target(&self) -> Option<&Node> {
        match self {
            Self::List => None,
            Self::Create(settings) | Self::Change(settings) => Some(&settings.target),
            Self::Stop(node) | Self::Start(node) | Self::Delete(node) => Some(node),
        }
    }

    fn apply(
        &self,
        Node { agent, node }: &Node,
        before: Option<Result<Flow, String>>,
    ) -> Result<Option<Flow>, String> {
        match (self, before) {
            (Self::Create(_), Some(_)) => Err(format!(
                "{agent} already has {node}; use `caplabd flow change`"
            )),
            (Self::Create(settings), None) => {
                let ends = settings.source.clone().zip(settings.sink.clone());
                let (source, sink) = ends.expect("`create` requires both");
                settings.apply(Flow::new(source, sink)).map(Some)
            }
            (_, None) => Err(format!(
                "{agent} has no logical node {node}; see `caplabd flow list`"
            )),
            (Self::Delete(_), Some(_)) => Ok(None),
            (_, Some(Err(cause))) => Err(format!(
                "{node} can only be deleted, since its settings cannot be read: {cause}"
            )),
            (Self::Change(settings), Some(Ok(flow))) => settings.apply(flow).map(Some),
            (_, Some(Ok(mut flow))) => {
                flow.stopped = matches!(self, Self::Stop(_));
                Ok(Some(flow))
            }
        }
    }
}

pub(crate) fn run(arguments: &Arguments) -> Result<(), Error> {
    let mut control = Control::new(arguments.coordinators.clone());
    control.path = arguments.path.clone().unwrap_or(control.path);
    control.session_timeout = PATIENCE;
    control.check().map_err(Error::Usage)?;
    let outcome = real::run(async |env| {
        let mut operator = Operator::new(&env, control);
        let rows = perform(
            &env,
            &mut operator,
            arguments.action.as_ref().unwrap_or(&Action::List),
        )
        .await;
        operator.close().await;
        rows
    });
    let rows = outcome.map_err(Error::io("start", Path::new("the runtime")))?;
    let rows = rows.map_err(|error| match error {
        ControlError::Refused(cause) => Error::Usage(cause),
        other => Error::Stopped(format!(
            "{other} (--coordinators begins with {})",
            arguments.coordinators[0]
        )),
    })?;
    let text = match arguments.json {
        true => format!("{}\n", serde_json::json!(rows)),
        false => table(&rows),
    };
    let written = std::io::stdout().write_all(text.as_bytes());
    written.map_err(Error::io("write to", Path::new("standard output")))
}

/// Gives the rows to show: all of them, or that of the changed node once its agent has answered.
async fn perform(
    env: &Env,
    operator: &mut Operator,
    action: &Action,
) -> Result<Vec<Row>, ControlError> {
    let Some(target @ Node { agent, node }) = action.target() else {
        return operator.table().await;
    };
    let own_row = |mut rows: Vec<Row>| {
        rows.extract_if(.., |it| it.agent == *agent && it.node == *node)
            .next()
    };
    let lag = own_row(operator.table().await?).map_or(0, |it| it.status.lag);
    operator
        .set(agent, node, |before| action.apply(target, before))
        .await?;
    if matches!(action, Action::Delete(_)) && lag > 0 {
        eprintln!(
            "{lag} events were waiting. Those in the spool are sent if {node} is created again."
        );
    }
    let deadline = env.now() + PATIENCE;
    loop {
        // The change is made, so a failure to watch it is no failure of the command.
        let row = operator.table().await.map(own_row).unwrap_or_default();
        match row.as_ref().map(|it| it.status.state) {
            Some(State::Pending) if env.now() < deadline => env.sleep(GLANCE).await,
            state => {
                if state == Some(State::Unreachable) {
                    eprintln!(
                        "No agent named {agent} is connected. The change is kept for when one is."
                    );
                }
                return Ok(Vec::from_iter(row));
            }
        }
    }
}

fn table(rows: &[Row]) -> String {
    const HEADINGS: [&str; 10] = [
        "AGENT",
        "NODE",
        "STATE",
        "LAG",
        "DELIVERED",
        "DROPPED",
        "RELIABILITY",
        "SOURCE",
        "SINK",
        "NOTE",
    ];
    let lines: Vec<_> = [HEADINGS.map(String::from)]
        .into_iter()
        .chain(rows.iter().map(cells))
        .collect();
    let widths: [_; 10] = std::array::from_fn(|column| {
        lines
            .iter()
            .map(|it| it[column].chars().count())
            .max()
            .unwrap_or(0)
    });
    let line = |cells: &[String; 10]| {
        let padded = cells
            .iter()
            .zip(widths)
            .map(|(cell, width)| format!("{cell:width$}  "));
        format!("{}\n", String::from_iter(padded).trim_end())
    };
    lines.iter().map(line).collect()
}

fn cells(row: &Row) -> [String; 10] {
    let (status, flow) = (&row.status, row.flow.as_ref());
    let notes = [
        (status.state == State::Stuck)
            .then(|| format!("nothing delivered for {} s", status.stalled_s)),
        (status.unread_bytes > 0).then(|| format!("{} bytes unread", status.unread_bytes)),
        (status.flawed > 0).then(|| format!("dead letters: {}", status.flawed)),
        (!row.central).then(|| "from the agent's file".to_owned()),
        status.error.clone(),
    ];
    let or_dash = |text: Option<String>| text.filter(|it| !it.is_empty()).unwrap_or("-".to_owned());
    let level = |flow: &Flow| match flow.source {
        SourceKind::Collector(_) => "as sent".to_owned(),
        _ => flow.reliability.to_string(),
    };
    [
        row.agent.clone(),
        or_dash(Some(row.node.clone())),
        status.state.to_string(),
        status.lag.to_string(),
        status.delivered.to_string(),
        status.dropped.to_string(),
        or_dash(flow.map(level)),
        or_dash(flow.map(|it| it.source.to_string())),
        or_dash(flow.map(|it| it.sink.to_string())),
        Vec::from_iter(notes.into_iter().flatten()).join("; "),
    ]
    // Others wrote this text, and it must not steer the terminal.
    .map(|cell| cell.replace(char::is_control, "\u{fffd}"))
}
