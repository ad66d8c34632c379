//! Runs jq filters.
//!
//! Invariant: a filter runs in a process of its own, this program started again with no environment and with limits. So
//! one that loops, recurses or grows without end fails only for the input that causes it.

mod natives;
mod paths;
mod patterns;
mod program;
mod rewrite;
#[cfg(test)]
mod tests;
mod value;

use std::{
    io::{self, BufRead, Write},
    process::Stdio,
    time::Duration,
};

use rustix::process::{Resource, Rlimit, setrlimit};
use serde_json::value::RawValue;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use self::program::{Program, ProgramError};

const ARGUMENT: &str = "__jq";
const CPU_SECONDS: u64 = 5;
const MEMORY_BYTES: u64 = 512 << 20;
const MAX_OUTPUT_BYTES: u64 = 64 << 20;
/// The total output of all processes of one call.
const MAX_RESULT_BYTES: usize = 128 << 20;
const DEADLINE: Duration = Duration::from_secs(60);
/// How many inputs share one process, and its limits.
const BATCH: usize = 1000;
/// How many inputs of one call may exhaust a process's limits. Each is that expensive, so more fail the call.
const MAX_STOPPED: usize = 3;
const STOPPED: &str = "it takes too much time or memory, or halts";

#[derive(Debug, thiserror::Error)]
pub enum JqError {
    #[error("cannot run jq filter {filter:?}")]
    Io { filter: String, source: io::Error },
    #[error("jq filter {filter:?}")]
    Compile { filter: String, source: InputError },
    #[error("jq filter {filter:?} was stopped: {STOPPED}")]
    Stopped { filter: String },
    #[error("jq filter {filter:?} was stopped on more than {MAX_STOPPED} objects: {STOPPED}")]
    StoppedTooOften { filter: String },
    #[error("jq filter {filter:?} gives more than {} MiB in all", MAX_RESULT_BYTES >> 20)]
    ResultTooLarge { filter: String },
}

/// Why one line that was sent to the helper process has no result.
#[derive(Debug, thiserror::Error)]
pub enum InputError {
    #[error("the filter was stopped: {STOPPED}")]
    Stopped,
    #[error("its result is not JSON")]
    NotJson,
    /// A [`ProgramError`], which crosses the pipe as text.
    #[error("{message}")]
    Reported { message: String },
}

type Output = Result<Box<RawValue>, InputError>;

/// The filter's output for each input, or its error for that input. Several outputs make an array, and none `null`.
pub(crate) async fn apply(filter: &str, inputs: &[&RawValue]) -> Result<Vec<Output>, JqError> {
    let (mut results, mut stopped, mut bytes) = (Vec::new(), 0, 0);
    while results.len() < inputs.len() {
        let rest = &inputs[results.len()..];
        let answered = run(filter, &rest[..rest.len().min(BATCH)]).await?;
        // Only a process's first input had the full limits, so only it can fail for them. A later one is retried first
        // in the next process.
        if answered.is_empty() {
            stopped += 1;
            if stopped > MAX_STOPPED {
                return Err(JqError::StoppedTooOften { filter: filter.into() });
            }
            results.push(Err(InputError::Stopped));
        }
        bytes += answered
            .iter()
            .map(|result| result.as_ref().map_or_else(|error| error.to_string().len(), |json| json.get().len()))
            .sum::<usize>();
        if bytes > MAX_RESULT_BYTES {
            return Err(JqError::ResultTooLarge { filter: filter.into() });
        }
        results.extend(answered);
    }
    Ok(results)
}

pub(crate) async fn check(filter: &str) -> Result<(), JqError> {
    run(filter, &[]).await.map(drop)
}

/// Returns the outputs for as many inputs as one process completes.
async fn run(filter: &str, inputs: &[&RawValue]) -> Result<Vec<Output>, JqError> {
    let request =
        inputs.iter().fold(format!("{}\n", serde_json::Value::from(filter)), |text, it| text + it.get() + "\n");
    let mut answer = Vec::new();
    let exchange = async {
        let mut command = tokio::process::Command::new("/proc/self/exe");
        command.arg0("tarpan").arg(ARGUMENT).env_clear().kill_on_drop(true);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
        let (mut input, output) = child.stdin.take().zip(child.stdout.take()).ok_or(io::ErrorKind::BrokenPipe)?;
        // A helper that ends early either reports an error or is detected by its missing lines.
        let write = async move { drop(input.write_all(request.as_bytes()).await) };
        let read = async { output.take(MAX_OUTPUT_BYTES).read_to_end(&mut answer).await };
        tokio::join!(write, read).1?;
        io::Result::Ok(())
    };
    // Cancel-safe: what has been read by the deadline is in the buffer.
    let exchanged = tokio::time::timeout(DEADLINE, exchange).await.unwrap_or(Ok(()));
    exchanged.map_err(|source| JqError::Io { filter: filter.into(), source })?;
    let answer = String::from_utf8_lossy(&answer);
    let read = |line: &str| match line.split_at_checked(1) {
        Some(("=", json)) => RawValue::from_string(json.to_owned()).map_err(|_| InputError::NotJson),
        _ => Err(InputError::Reported { message: serde_json::from_str(line).unwrap_or_default() }),
    };
    let mut results = answer.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n')).map(read);
    let compiled = results.next();
    match compiled {
        Some(Ok(_)) => Ok(results.take(inputs.len()).collect()),
        Some(Err(source)) => Err(JqError::Compile { filter: filter.into(), source }),
        None => Err(JqError::Stopped { filter: filter.into() }),
    }
}

/// Becomes the process that runs a filter, and never returns, if this one was started as such. Call it early in `main`.
pub fn run_helper_if_asked() {
    if std::env::args_os().nth(1).is_some_and(|first| first == ARGUMENT) {
        for (resource, most) in [(Resource::Cpu, CPU_SECONDS), (Resource::Data, MEMORY_BYTES), (Resource::Core, 0)] {
            // Refused only if the limit in force is lower already.
            let _ = setrlimit(resource, Rlimit { current: Some(most), maximum: Some(most) });
        }
        std::process::exit(serve().is_err().into());
    }
}

/// Reads the filter and then the inputs, a line each. Answers each with `=JSON`, or with an error as a JSON string.
fn serve() -> io::Result<()> {
    let (mut lines, mut out) = (io::stdin().lock().lines(), io::stdout().lock());
    let mut answer = |result: Result<String, ProgramError>| match result {
        Ok(json) => writeln!(out, "={json}"),
        Err(error) => writeln!(out, "{}", serde_json::Value::from(format!("{:.500}", error.to_string()))),
    };
    let code: String = serde_json::from_str(&lines.next().ok_or(io::ErrorKind::UnexpectedEof)??)?;
    let program = match Program::compile(&code) {
        Ok(program) => program,
        Err(error) => return answer(Err(error)),
    };
    answer(Ok("null".into()))?;
    for line in lines {
        answer(program.run(&line?).map(|outputs| match outputs.as_slice() {
            [] => "null".to_owned(),
            [one] => one.clone(),
            many => format!("[{}]", many.join(",")),
        }))?;
    }
    Ok(())
}
