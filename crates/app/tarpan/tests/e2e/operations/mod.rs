//! What an operator does to an agent: scrape it, read its log, signal it and install it.

mod certificates;
mod diagnostics;
mod metrics;
mod package;
mod signals;
mod stored_data;
mod validate;

use tarpan_testkit::free_port;

use crate::addons::Folder;
use crate::harness::{Agent, SLEEPER, shell_task};

/// Its registry `outside` does not answer, and so lacks the service `front`. A hook of its module `web` keeps failing
/// in the queue `slow`.
pub fn agent_in_trouble() -> Agent {
    let registry = format!("type = \"consul\"\naddress = \"http://127.0.0.1:{}\"", free_port());
    let config = format!("server {{\naddons {{ enabled = true }}\nregistry \"outside\" {{\n{registry}\n}}\n}}");
    let agent = Agent::setup().config(&config).start();

    let service = "network {\nport \"a\" {}\n}\nservice {\nname = \"front\"\nport = \"a\"\n}";
    let task = shell_task("main", SLEEPER, "");
    agent.run_job(&format!("job \"shop\" {{\ngroup \"main\" {{\n{service}\n{task}\n}}\n}}"));

    let folder = Folder::new("webEnabled: true");
    let schedule = "schedule: [{crontab: '@every 200ms', queue: slow}]";
    folder.hook("modules/web/hooks/h", schedule, "echo no luck >&2; exit 3");
    agent.tarpan(&["addon", "apply", "-detach", folder.path()]).success();
    agent
}
