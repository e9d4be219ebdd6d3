use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use serde_json::json;

use super::*;
use crate::script::script;
use crate::{Finding, Limits};

const EDN: &str = "{:process 0, :type :invoke, :f :cas, :value [nil 2]}
{:process :nemesis, :type :info, :f :start}
{:process 0, :type :ok, :f :cas, :value [nil 2]}
";
const JSON: &str = r#"{"process":0,"type":"invoke","f":"cas","value":[null,2]}
{"process":"nemesis","type":"info","f":"start"}
{"process":0,"type":"ok","f":"cas","value":[null,2]}
"#;
const TUPLES: &str = "[0 :invoke :cas [nil 2]]
[:nemesis :info :start nil]
[0 :ok :cas [nil 2]]
";
const LOG: &str = "INFO  jepsen.core - Worker 0 starting
INFO  jepsen.util - 0\t:invoke\t:cas\t[nil 2]
INFO  jepsen.util - :nemesis\t:info\t:start\tnil
INFO  jepsen.util - 0   :ok     :cas    [nil 2]
";

fn register(text: &str) -> Result<History, ReadError> {
    read(text.as_bytes(), Model::CasRegister)
}

#[test]
fn every_format_and_spelling_gives_the_same_events() {
    let expected = register(EDN).unwrap();
    assert_eq!(
        expected.operations().next().unwrap().value(),
        &Value::pair((), 2)
    );
    for text in [
        format!("; a comment\n[{EDN} #_{{:discarded 1}}]"),
        format!("({})", EDN.replace(", ", "\n")),
        EDN.replace('{', "#jepsen.history.Op{"),
        JSON.to_owned(),
        format!("[\n{}\n]", JSON.trim().replace('\n', ",")),
        JSON.replace("\"ok\"", "\":OK\"")
            .replace("\"type\"", "\"Type\"")
            .replace(":0", ":\"0\"")
            .replace('2', "2.0"),
        JSON.replace(
            "}\n",
            r#","request":1,"scheduled":5,"served":true,"fault":0,"from":["a"],"one_way":true}"#,
        ),
        JSON.replace("\"nemesis\"", "\"chaos\""),
        TUPLES.to_owned(),
        format!("[{TUPLES}]"),
        format!("({})", TUPLES.replace("\n", ",")),
        r#"[[0,"invoke","cas",[null,2]], ["nemesis","info","start"], [0,"ok","cas",[null,2]]]"#
            .to_owned(),
        LOG.replace("jepsen.util - ", "[jepsen worker 0] jepsen.print: "),
        LOG.replace("jepsen.util - ", "jepsen.util: [ 1350999542 ] "),
        LOG.replace("INFO  jepsen.util - ", "[worker] INFO [jepsen.util] "),
        LOG.replace("INFO  ", "[main] INFO "),
        (LOG.lines().map(|it| it[6..].split_once(" - ").unwrap()))
            .map(|(logger, message)| json!({"logger_name": logger, "message": message}).to_string())
            .collect(),
        LOG.to_owned(),
        LOG.replace("INFO  jepsen.util - ", ""),
        LOG.replace(
            "INFO  jepsen.util - ",
            "INFO [2020-01-01 10:00:00,000] jepsen worker 0 - jepsen.util ",
        ),
    ] {
        for text in [format!("\u{feff}{}", text.replace('\n', "\r\n")), text] {
            assert_eq!(
                register(&text).as_ref().map(History::events),
                Ok(expected.events()),
                "{text}"
            );
        }
    }
}

#[test]
fn a_saved_history_reads_back() {
    let history = script("0 does write 1 \"x\"; 1 invoke read null \"x\"; 1 ok read 1 \"x\"");
    let mut file = Vec::new();
    history.write_json_lines(&mut file).unwrap();
    assert_eq!(
        read(&file, Model::CasRegister).unwrap().events(),
        history.events()
    );
}

#[test]
fn pairs_name_independent_registers() {
    let result = |value| {
        let text = format!(
            "0 :invoke :write [1 5]\n0 :ok :write [1 5]\n0 :invoke :cas [2 [nil 6]]\n0 :ok :cas [2 [nil 6]]\n\
             0 :invoke :read [1 nil]\n0 :ok :read [1 {value}]"
        );
        Model::CasRegister
            .check(&register(&text).unwrap(), Limits::default())
            .name()
    };
    assert_eq!([result(5), result(6)], ["held", "violated"]);
}

#[test]
fn a_set_may_be_read_as_an_edn_set() {
    let text = "0 :invoke :add 1\n0 :ok :add 1\n0 :invoke :read nil\n0 :ok :read #{1 2}";
    let finding = Model::Set.check(
        &read(text.as_bytes(), Model::Set).unwrap(),
        Limits::default(),
    );
    assert!(finding.witness().unwrap().summary.starts_with("Element 2"));
}

fn judged(text: &str, model: Model) -> Finding {
    let history = read(text.as_bytes(), model).unwrap_or_else(|it| panic!("{it} in {text}"));
    model.check(&history, Limits::default())
}

#[test]
fn only_operations_are_taken_from_a_whole_log() {
    let noise = "INFO\t[jepsen test runner] jepsen.core: Running test:
{:generator ({:type :invoke,
              :type :invoke :f :read}),
 :db #object[jepsen.util.Forgettable 0x1 \"x\"]}
WARN\t[jepsen worker 1] jepsen.util: Retrying after :timeout
java.net.SocketTimeoutException: Read timed out
\tat jepsen.util$real_pmap$launcher__1.invoke(util.clj:48)
INFO\t[n1 stderr] maelstrom.process: 5 :ok :read 9
Linearizable prefix was:
0\t:ok\t:cas\t[nil 2]
";
    let text = format!(
        "{noise}{LOG}{}Everything looks good!",
        noise.replace("Running", "Ran")
    );
    assert_eq!(
        register(&text).unwrap().events(),
        register(EDN).unwrap().events()
    );
}

#[test]
fn an_error_may_go_on_for_lines() {
    for ending in [
        "5\t\nnothing on the first line",
        "5\t{:type :timeout,\n :type :info :f :x,\n:sent :ok}\n[\"",
        "5\tit said:\n\n503 Service Unavailable\n404\nGot :fail from n1",
        "#error {\n :cause \"x\"}",
    ] {
        let text = format!(
            "0 :invoke :write 5\n0 :info :write {ending}\n1 :invoke :read nil\n1 :ok :read "
        );
        let verdicts = ["5", "6"].map(|it| judged(&(text.clone() + it), Model::CasRegister).name());
        assert_eq!(verdicts, ["held", "violated"], "{ending}");
    }
}

#[test]
fn named_processes_are_kept_apart_and_called_by_their_names() {
    let text = "alice :invoke :acquire nil\n-1 :invoke :acquire nil\n0 :invoke :acquire nil\n\
                0 :fail :acquire nil\n-1 :ok :acquire nil\nalice :ok :acquire nil";
    let witness = judged(text, Model::Mutex).witness().unwrap().to_string();
    for words in [
        "by process alice",
        "process alice: acquire",
        "process -1: acquire",
    ] {
        assert!(witness.contains(words), "{witness}");
    }
}

#[test]
fn a_completion_need_not_repeat_its_key() {
    let text = "{:process 0 :type :invoke :f :enqueue :key :q :value 1} {:process 0 :type :ok :f :enqueue}
                {:process 0 :type :invoke :f :dequeue :key :q} {:process 0 :type :ok :f :dequeue :value 1}";
    assert_eq!(judged(text, Model::Queue), Finding::Held);
}

#[test]
fn a_history_with_nothing_to_judge_is_unknown() {
    let failed = "0 :invoke :read nil\n0 :fail :read nil";
    for (text, model) in [
        ("[]", Model::Kv),
        (
            "INFO jepsen.core: Running test:\n({:type :invoke, :f :read})",
            Model::Kv,
        ),
        ("; nothing", Model::Queue),
        (":nemesis :info :start nil", Model::Mutex),
        (
            "0 :invoke :write 1\n0 :info :write 1\n1 :invoke :read nil",
            Model::CasRegister,
        ),
        (failed, Model::Set),
    ] {
        assert_eq!(judged(text, model).name(), "unknown", "{text}");
    }
    assert_eq!(judged(failed, Model::CasRegister), Finding::Held);
}

#[test]
fn mistakes_give_the_line_and_the_cause() {
    for (text, line, cause) in [
        (format!("[{EDN}"), 3, "closing `]`"),
        (format!("[{EDN}]\n{EDN}"), 5, "more after the end"),
        (EDN.replace(":start}", ":start"), 2, "never closed"),
        (EDN.replace(":start}", ":start]"), 2, "no partner"),
        (EDN.replace(":ok", ":done"), 3, "\"done\" is not one of"),
        (EDN.replace(":type :ok,", ""), 3, "no `type`"),
        (
            EDN.replace("0, :type :ok", "1, :type :ok"),
            3,
            "never invoked",
        ),
        (
            EDN.replace(":ok, :f :cas", ":ok, :f :read"),
            3,
            "invoked `cas` but completes `read`",
        ),
        (EDN.replace(":cas", ":append"), 1, "is this a kv history?"),
        (EDN.replace("[nil 2]", "2"), 1, "must be [expected new]"),
        (
            format!("{EDN}\n{{:process 1 :type :invoke :f :read :key 7}}"),
            1,
            "has no `key`",
        ),
        (
            r#"{"process":0,"type":"invoke","f":"write","value":1180591620717411303424}"#
                .to_owned(),
            1,
            "too large to read exactly",
        ),
        (JSON.replace("\"start\"", "start"), 2, "invalid JSON"),
        (JSON[..JSON.len() - 9].to_owned(), 3, "ends inside"),
        (
            LOG.replace("    [nil 2]", ""),
            4,
            "expected PROCESS TYPE F VALUE",
        ),
        (EDN.replace(":value", ":val"), 1, "no `value`"),
        (
            EDN.replace(":cas", ":read").replace(":value", ":val"),
            3,
            "no `value`",
        ),
        (EDN.replace(":start", ":start :f :stop"), 2, "`f` twice"),
        (EDN.replace(" :start", ""), 2, "has no value"),
        (EDN.replace(":nemesis", "nil"), 2, "a number or a name"),
        (
            EDN.replace(":nemesis", ":c1").replace(":start", ":read"),
            2,
            "process c1 completes",
        ),
        (
            EDN.replace(":nemesis, :type :info", ":c1, :type :invoke"),
            2,
            "no operation `start`",
        ),
        (
            EDN.replace(":ok,", ":ok :key 1")
                .replace(":invoke,", ":invoke :key 2"),
            3,
            "but ends on 1",
        ),
        (format!("{EDN}7"), 4, "expected an entry"),
        (
            TUPLES.replace(":info :start nil", ""),
            2,
            "expected [process type f value]",
        ),
        (TUPLES.replace(" [nil 2]", ""), 1, "no `value`"),
        (LOG.replace(":ok ", ":okay "), 4, "\":okay\" is not one of"),
        (LOG.replace("0   :ok", ":ok"), 4, "more after the value"),
        (
            LOG.replace("    [nil 2]", " [nil 2] 1 :ok :read 3"),
            4,
            "more after the value",
        ),
        (
            format!("{LOG}INFO  jepsen.util - 1"),
            5,
            "expected PROCESS TYPE F VALUE",
        ),
        (
            format!("{LOG}INFO  jepsen.core - Running test:\n{LOG}"),
            5,
            "a second test",
        ),
        (
            "0 :invoke :read nil\n0 ok read 1".to_owned(),
            2,
            "not EDN, JSON or",
        ),
        (
            "0 :invoke :read nil\n0 :fail :read nil why\n0 :invok :read nil".to_owned(),
            3,
            "is not one of",
        ),
        ("process,type\n0,ok\n".to_owned(), 1, "not EDN, JSON or"),
        (
            "INFO jepsen.core: Hello\nINFO my.log: 0 :invoke :read nil".to_owned(),
            1,
            "no line of this log",
        ),
        (LOG.replace(":ok ", "OK? "), 4, "is not one of"),
        ("INFO starting\n".to_owned(), 1, "no line of this log"),
    ] {
        let error = register(&text).unwrap_err();
        assert!(
            error.line == line && error.cause.contains(cause),
            "{error} in {text}"
        );
    }
    assert!(
        read(b"\xff\xfe[\0", Model::Kv)
            .unwrap_err()
            .cause
            .contains("UTF-8")
    );
}

#[test]
fn independent_locks_are_told_apart() {
    let acquire = |process, key| {
        ["invoke", "ok"]
            .map(|kind| {
                format!("{{:process {process} :type :{kind} :f :acquire :value [{key} nil]}}\n")
            })
            .concat()
    };
    for (second_key, verdict) in [(2, "held"), (1, "violated")] {
        let text = acquire(0, 1) + &acquire(1, second_key);
        let history = read(text.as_bytes(), Model::Mutex).unwrap();
        assert_eq!(
            Model::Mutex.check(&history, Limits::default()).name(),
            verdict
        );
    }
}

#[test]
fn deep_nesting_is_refused() {
    let deep = format!("{}{}", "[".repeat(200_000), "]".repeat(200_000));
    for text in [
        EDN.replace("[nil 2]", &deep),
        JSON.replace("[null,2]", &deep),
        LOG.replace("[nil 2]", &deep),
        format!("{{:a #{{{deep} [{deep}]}}}}"),
    ] {
        assert!(register(&text).is_err());
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 5_000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_damaged_file_is_read_or_refused_at_one_of_its_lines(
        sample in prop::sample::select(&[EDN, JSON, LOG, TUPLES][..]),
        edits in prop::collection::vec((any::<prop::sample::Index>(), "[\\[\\]{}()\"#_\\\\:;é/0-9 .-]{0,3}"), 1..4),
    ) {
        let mut text: Vec<_> = sample.chars().map(String::from).collect();
        for (place, replacement) in edits {
            *place.get_mut(&mut text) = replacement;
        }
        match register(&text.concat()) {
            Ok(history) => {
                let is_unknown = Model::CasRegister.check(&history, Limits::default()).name() == "unknown";
                prop_assert_eq!(is_unknown, history.operations().all(|it| !it.is_ok()));
            }
            Err(error) => prop_assert!((1..=5).contains(&error.line)),
        }
    }
}
