//! How the owner of a program tells the runner what the program does.

use std::{
    cell::{Cell, RefCell},
    collections::VecDeque,
    fmt::Display,
    rc::Rc,
};

use caplab_env::Role;
use caplab_faults::{Place, Topology};
use caplab_report::{Log, clip};
use caplab_sim::{Monitor, Post};

/// How many lines a message quotes, and how many characters of each.
const LAST_LINES: usize = 10;
const LONGEST_QUOTE: usize = 300;

/// The runner's ear on one server or client, through all its lives. Cheap to clone.
#[doc(hidden)]
#[derive(Clone)]
pub struct Console(Rc<Shared>);

struct Shared {
    monitor: Rc<Monitor>,
    post: Option<Rc<Post>>,
    place: Place,
    log: RefCell<Log>,
    /// Kept in a run without detail too, so that its messages are the same.
    last_lines: RefCell<VecDeque<String>>,
    /// The life in which it has started, if its roles cannot be relied on to tell.
    started_in: Cell<Option<u32>>,
    /// The life in which it has told its role with an epoch.
    reported_in: Cell<Option<u32>>,
    setbacks: Cell<u32>,
}

impl Console {
    /// The target under which programs' lines are logged.
    pub const LOG: &str = module_path!();

    pub(crate) fn new(
        monitor: &Rc<Monitor>,
        post: Option<&Rc<Post>>,
        place: Place,
        name: String,
    ) -> Self {
        Self(Rc::new(Shared {
            monitor: monitor.clone(),
            post: post.cloned(),
            place,
            log: RefCell::new(Log::new(name)),
            last_lines: RefCell::default(),
            started_in: Cell::default(),
            reported_in: Cell::default(),
            setbacks: Cell::default(),
        }))
    }

    /// Such as `etcd-1` or `client-0`.
    pub fn name(&self) -> String {
        self.0.log.borrow().name.clone()
    }

    /// Where it is.
    pub fn place(&self) -> Place {
        self.0.place
    }

    /// The cluster that it is in.
    pub fn topology(&self) -> &Topology {
        self.0.monitor.topology()
    }

    /// What carries messages, in a run of nodes.
    pub fn post(&self) -> Option<&Rc<Post>> {
        self.0.post.as_ref()
    }

    /// Whether the run keeps what reports draw.
    pub fn has_detail(&self) -> bool {
        self.0.monitor.has_detail()
    }

    /// Whether time 0 has come. Before it there is no fault.
    pub fn has_begun(&self) -> bool {
        self.0.monitor.has_begun()
    }

    /// Keeps a line that the program wrote.
    pub fn print(&self, line: &str) {
        self.keep(line);
        let mut last_lines = self.0.last_lines.borrow_mut();
        if !line.trim().is_empty() && last_lines.back().is_none_or(|it| it != line) {
            if last_lines.len() == LAST_LINES {
                last_lines.pop_front();
            }
            last_lines.push_back(clip(line, LONGEST_QUOTE));
        }
    }

    /// Puts a line of caplab's own among those of the program.
    pub fn remark(&self, text: impl Display) {
        self.print(&format!("[caplab] {text}"));
    }

    /// Marks the start of a life in the log.
    pub fn mark_start(&self) {
        self.keep("[caplab] starts it");
    }

    fn keep(&self, line: &str) {
        let Shared { monitor, log, .. } = &*self.0;
        tracing::debug!("{line}");
        if monitor.has_detail() {
            log.borrow_mut().push(monitor.uptime(), line);
        }
    }

    /// Records a role that has no epoch.
    pub fn guess_role(&self, role: Role) {
        self.0.monitor.guess_role(self.0.place, role);
    }

    /// Records a role that it has told with its epoch. Such roles say whether it has started.
    pub fn report_role(&self, role: Role, epoch: u64) {
        self.0.started_in.set(None);
        self.0.reported_in.set(Some(self.life()));
        self.0.monitor.report_role(self.0.place, role, epoch);
    }

    /// Counts it as started for the rest of this life, whatever its role is.
    pub fn set_started(&self) {
        self.0.started_in.set(Some(self.life()));
    }

    /// Whether it was [counted as started](Self::set_started) in any life, and has told no epoch since.
    pub fn is_known_silent(&self) -> bool {
        self.0.started_in.get().is_some()
    }

    pub(crate) fn has_reported(&self) -> bool {
        self.0.reported_in.get() == Some(self.life())
    }

    pub(crate) fn is_started(&self) -> bool {
        self.0.started_in.get() == Some(self.life())
    }

    fn life(&self) -> u32 {
        self.0.monitor.deaths(self.0.place)
    }

    /// How many of its lives in a row were cut short. Its owner keeps this count.
    pub fn setbacks(&self) -> &Cell<u32> {
        &self.0.setbacks
    }

    /// Ends the run and fails `no-panic`. `clause` has the program as its subject.
    pub fn fail(&self, clause: impl Display) {
        self.0.monitor.halt(self.account(clause));
    }

    /// Ends the run with no verdict. `clause` has the program as its subject.
    pub fn refuse(&self, clause: impl Display) {
        self.0.monitor.refuse(self.account(clause));
    }

    /// The same for what the program at `place` has sent here.
    pub fn refuse_peer(&self, place: Place, clause: impl Display) {
        let name = self.topology().name(place);
        self.0.monitor.refuse(format!("{name} {clause}."));
    }

    fn account(&self, clause: impl Display) -> String {
        let last_lines = self.0.last_lines.borrow();
        let quote = |it: &String| format!("\n  {}", it.replace(char::is_control, " "));
        let words = match last_lines.is_empty() {
            true => "Its log is empty.".to_owned(),
            false => {
                "Its last lines:".to_owned() + &String::from_iter(last_lines.iter().map(quote))
            }
        };
        let clause = clause.to_string();
        format!("{} {}. {words}", self.name(), clause.trim_end_matches('.'))
    }

    /// Its lines, with times since the load began, or else since the run ended.
    pub(crate) fn log(&self) -> Log {
        let Shared { monitor, log, .. } = &*self.0;
        log.borrow().clone().since(monitor.uptime() - monitor.now())
    }
}
