//! Types the commands of the getting-started page, and looks for the output that it shows.

use tarpan_testkit::{Signal, wait_until};

use super::{blocks, read};
use crate::harness::{Agent, Cli};

/// Whether each line that the page shows is part of a printed one. `…` stands for anything, and a run of spaces for one.
fn shows(printed: &str, lines: &[&str]) -> bool {
    let squeezed = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
    lines.iter().all(|wanted| {
        printed.lines().map(squeezed).any(|line| {
            wanted.split('…').try_fold(line.as_str(), |rest, part| Some(rest.split_once(part.trim())?.1)).is_some()
        })
    })
}

/// Each command of a console block, without the program's name, and the lines below it.
fn commands(block: &str) -> impl Iterator<Item = (&str, Vec<&str>)> {
    block.strip_prefix("$ ").expect(block).split("\n$ ").map(|step| {
        let mut lines = step.lines();
        (lines.next().and_then(|line| line.strip_prefix("tarpan ")).expect(step), lines.collect())
    })
}

#[test]
fn the_commands_do_what_the_page_says() {
    let page = read("docs/getting-started.md");
    // The harness adds only its configuration, for free ports.
    let flags = page.lines().find_map(|line| line.strip_prefix("$ tarpan agent ")).unwrap();
    let mut agent = Agent::setup().closed().args(&flags.split(' ').collect::<Vec<_>>()).prepare();
    let mut typed = 0;
    for (language, block) in blocks(&page) {
        if language == "hcl" {
            let name = block.lines().next().and_then(|line| line.strip_prefix("# ")).expect("the file's name");
            agent.scratch.write(name, format!("{block}\n"));
        } else if language == "console" {
            for (line, shown) in commands(block) {
                step(&mut agent, line, &shown);
                typed += 1;
            }
        }
    }
    assert_eq!(typed, page.matches("\n$ ").count());
}

fn step(agent: &mut Agent, line: &str, shown: &[&str]) {
    let what = format!("`tarpan {line}` prints {shown:?}");
    let words: Vec<&str> = line.split(' ').collect();
    match words[..] {
        ["agent", ..] => {
            agent.restart();
            wait_until(&what, || shows(&agent.process().output(), shown));
        }
        ["up", ..] => {
            let mut up = agent.console(Cli::Tarpan).spawn(line);
            wait_until(&what, || shows(&up.output(), shown));
            up.signal_group(Signal::INT);
            up.wait().success();
        }
        // A person is slower than a task, so a command that only looks may be repeated.
        [_, "status" | "logs" | "why", ..] => wait_until(&what, || shows(&agent.tarpan(&words).exits(0), shown)),
        _ => {
            let printed = agent.tarpan(&words).exits(i32::from(line.starts_with("job plan ")));
            assert!(shows(&printed, shown), "{what}, not:\n{printed}");
        }
    }
}
