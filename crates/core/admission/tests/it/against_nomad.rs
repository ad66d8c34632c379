//! The same jobs through admission and through a Nomad server that schedules nothing.

use serde_json::{Value, json};
use tarpan_admission::diff;
use tarpan_model::cron::next_launch;
use tarpan_model::time::Timestamp;
use tarpan_testkit::{http, needs, nomad};

use crate::{admit_default, admitted, corpus, diffs, written};

fn call(agent: &nomad::Agent, method: &str, path: &str, body: Value) -> Result<Value, String> {
    let response = http::request(method, &agent.address, &format!("/v1/{path}"), &body.to_string()).unwrap();
    if response.status == 200 { Ok(serde_json::from_str(&response.body).unwrap()) } else { Err(response.body) }
}

/// Registers the job, and gives what Nomad stored.
fn register(agent: &nomad::Agent, job: &Value) -> Result<Value, String> {
    call(agent, "PUT", "jobs", json!({"Job": job}))?;
    call(agent, "GET", &format!("job/{}", job["ID"].as_str().unwrap()), Value::Null)
}

/// Where a value of ours is not the one that Nomad stored.
fn differences(path: &str, key: &str, ours: &Value, theirs: &Value) -> Vec<String> {
    let unset = |value: &Value| [json!(null), json!(""), json!(0), json!(false), json!([]), json!({})].contains(value);
    match (ours, theirs) {
        // Set at registration, or added to by Nomad for Consul's sake.
        _ if ["SubmitTime", "CreateIndex", "JobModifyIndex", "Constraints"].contains(&key) => Vec::new(),
        (Value::Object(fields), Value::Object(_)) => fields
            .iter()
            .flat_map(|(key, value)| differences(&format!("{path}.{key}"), key, value, &theirs[key]))
            .collect(),
        (Value::Array(a), Value::Array(b)) if a.len() == b.len() => {
            a.iter().zip(b).flat_map(|(a, b)| differences(path, "", a, b)).collect()
        }
        (Value::Number(a), Value::Number(b)) if a.as_f64() == b.as_f64() => Vec::new(),
        _ if ours == theirs || unset(ours) && unset(theirs) => Vec::new(),
        // Nomad does not store these defaults.
        _ if unset(theirs) && ["host", "auto", "checks"].map(Value::from).contains(ours) => Vec::new(),
        _ => vec![format!("{path}: {ours}, Nomad {theirs}")],
    }
}

/// Both accept the same jobs, with the same defaults, unless `stricter` lets us refuse more.
fn compare(agent: &nomad::Agent, jobs: Vec<(String, Value)>, stricter: bool) {
    let mut failures = Vec::new();
    for (number, (name, mut job)) in jobs.into_iter().enumerate() {
        job["ID"] = format!("job-{stricter}-{number}").into();
        (job["Namespace"], job["NodePool"]) = (Value::Null, Value::Null);
        let ours = admit_default(job.clone());
        if ours.is_err() && stricter {
            continue;
        }
        match (ours, register(agent, &job)) {
            (Ok(ours), Ok(theirs)) => {
                if !ours.warnings.iter().any(|warning| warning.message.contains("were moved")) {
                    failures.extend(differences(&name, "", &serde_json::to_value(&ours.job).unwrap(), &theirs));
                }
                failures.extend(admit_default(theirs).err().map(|why| format!("{name}, as Nomad returns it: {why}")));
            }
            (Ok(_), Err(why)) => failures.push(format!("{name}: only Nomad refuses it: {why}")),
            (Err(why), Ok(_)) => failures.push(format!("{name}: only we refuse it: {why}")),
            (Err(_), Err(_)) => {}
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

fn compare_plans(agent: &nomad::Agent) {
    register(agent, &written(diffs::BEFORE)).unwrap();
    let plan = call(agent, "PUT", "job/j/plan", json!({"Job": written(diffs::AFTER), "Diff": true})).unwrap();
    let ours = diff::for_plan(Some(&admitted(diffs::BEFORE).job), &admitted(diffs::AFTER).job, &Default::default());
    assert_eq!(diffs::lines(&serde_json::to_value(ours).unwrap()), diffs::lines(&plan["Diff"]));
}

/// Both refuse the same expressions, and give the others the same first launch.
fn compare_schedules(agent: &nomad::Agent) {
    // Each is tried in one field of a schedule that starts in a far year, in months that begin on several weekdays.
    let forms = [
        "*/59 */60 5, ,5 5,,6 , ? ?/2 /5 +5 5- *-5 1-2-3 */2/3 */05 */0 10/60 10-20/60 7,*/90 05 60 H",
        "*/23 */24 3/7 3-5 24 MON",
        "*/31 */32 0 L l LW L,15 L-2 15L W 0W 1W 15w 30W 31W 2W,20 2-5W 5,* *,5 ?,5 10/7",
        "*/12 */13 0 feb May SEPT September MAR-DEC/4 */FEB MON",
        "*/6 */7 7 8 1/2 3/2 6/1 7/5 7-2 MON-FRI tuesday TUES JAN L 5L 7L FRIDAYL 5#L 5#0 5#5 5#6 7#2 1-3#2 MON#2,FRI#2 +5 1,*",
        "2099 2100 1969 30 2090/5 2091-2097/3 2090/60",
    ];
    let mut specs: Vec<_> = ["@annually", "@DAILY", "@every 5m", "0 0 * *"].map(str::to_owned).into();
    for (field, forms) in forms.into_iter().enumerate() {
        let others: &[[&str; 3]] = match field {
            2 => {
                &[["*", "1", "*"], ["*", "2", "*"], ["*", "4", "*"], ["*", "5", "*"], ["*", "7", "*"], ["*", "3", "1"]]
            }
            4 => &[["*", "1", "*"], ["*", "2", "*"], ["*", "4", "*"], ["*", "5", "*"], ["15", "7", "*"]],
            _ => &[["1", "1", "*"]],
        };
        for (form, [day, month, weekday]) in forms.split(' ').flat_map(|form| others.iter().map(move |it| (form, *it)))
        {
            let mut fields = ["0", "0", day, month, weekday, "2095"];
            fields[field] = form;
            specs.push(fields.join(" "));
        }
    }
    let mut failures = Vec::new();
    for spec in specs {
        let job = written(&format!(r#"type = "batch"; periodic {{ crons = ["{spec}"] }}"#));
        let theirs =
            call(agent, "PUT", "job/j/plan", json!({"Job": job})).map(|mut plan| plan["NextPeriodicLaunch"].take());
        let first = |periodic| next_launch(&periodic, Timestamp::now()).unwrap().map(|time| time.to_string());
        let ours = admit_default(job).map(|admitted| json!(admitted.job.periodic.and_then(first)));
        if ours.as_ref().ok() != theirs.as_ref().ok() {
            failures.push(format!("{spec}: {ours:?}, Nomad {theirs:?}"));
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

/// One test, because the server takes far longer to start than all the comparisons take.
#[test]
fn outcomes_defaults_and_plans_are_the_same() {
    needs!(Corpus, Program("nomad"));
    // With no scheduler, none of these jobs ever runs.
    let agent = nomad::Agent::start("server { num_schedulers = 0 }");
    let rules = include_str!("nomad_rules.txt").lines().filter(|line| !line.starts_with('#'));
    compare(&agent, rules.map(|parts| (parts.to_owned(), written(parts))).collect(), false);
    compare(&agent, corpus::jobs(), true);
    compare_schedules(&agent);
    compare_plans(&agent);
}
