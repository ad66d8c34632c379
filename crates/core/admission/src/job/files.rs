//! `template` and `artifact`: the files that a task is given.

use tarpan_artifact_spec::{Source, SourceError};
use tarpan_driver_spec::Signal;
use tarpan_model::job::{Artifact, ArtifactMode, ChangeMode, ChangeScript, Template, Wait};
use tarpan_model::time::Nanos;
use tarpan_template::{Delimiters, ErrorKind};

use crate::reader::Reader;

/// Refuses a path that leads out of the task's folder, other than into the shared `alloc` folder beside it. An absolute
/// path counts from the task's folder.
pub fn require_inside(r: &Reader, task: &str, name: &str, path: &str) {
    let mut parts = vec![task];
    let stays = path.split('/').filter(|part| !["", "."].contains(part)).all(|part| {
        if part != ".." {
            parts.push(part);
        }
        part != ".." || parts.pop().is_some()
    });
    let inside = stays && parts.first().is_some_and(|top| [task, "alloc"].contains(top) || top.contains("${"));
    r.require(inside, format_args!("{name} {path:?} leads out of the task's directory"));
    r.require(!path.contains('\0'), format_args!("{name} holds a NUL character"));
}

pub fn templates(r: &mut Reader, task: &str) -> Vec<Template> {
    let all = r.blocks("Templates", |r| template(r, task));
    r.unique(
        "the template destination",
        all.iter().map(|template| &template.dest_path).filter(|path| !path.is_empty()),
    );
    all
}

fn change_signal(r: &mut Reader) -> String {
    if r.peek("ChangeSignal").as_str().is_some_and(|signal| signal.contains("${")) {
        return r.text("ChangeSignal");
    }
    r.parsed::<Signal>("ChangeSignal").map_or_else(String::new, |signal| signal.to_string())
}

fn template(r: &mut Reader, task: &str) -> Template {
    r.no_effect("VaultGrace", "Tarpan does not use Vault");
    let has_signal = r.peek("ChangeSignal").as_str().is_some_and(|signal| !signal.is_empty());
    let template = Template {
        source_path: r.text("SourcePath"),
        dest_path: r.required("DestPath"),
        embedded_tmpl: r.text("EmbeddedTmpl"),
        change_mode: r.word("ChangeMode").unwrap_or_default(),
        change_signal: change_signal(r),
        change_script: r.block("ChangeScript", |r| ChangeScript {
            command: r.required("Command"),
            args: r.texts("Args"),
            timeout: r.duration("Timeout").filter(|timeout| !timeout.is_zero()).unwrap_or(Nanos::seconds(5)),
            fail_on_error: r.flag("FailOnError"),
        }),
        once: r.flag("Once"),
        splay: r.duration("Splay").unwrap_or(Nanos::seconds(5)),
        perms: r.text_or("Perms", "0644"),
        uid: owner(r, "Uid"),
        gid: owner(r, "Gid"),
        left_delim: r.text_or("LeftDelim", "{{"),
        right_delim: r.text_or("RightDelim", "}}"),
        envvars: r.flag("Envvars"),
        wait: r.block("Wait", |r| {
            let wait = Wait { min: r.duration("Min"), max: r.duration("Max") };
            r.require(wait.min.zip(wait.max).is_none_or(|(min, max)| min <= max), "min is longer than max");
            wait
        }),
        err_missing_key: r.flag("ErrMissingKey"),
    };
    require_inside(r, task, "destination", &template.dest_path);
    require_inside(r, task, "source", &template.source_path);
    let (has_source, has_data) = (!template.source_path.is_empty(), !template.embedded_tmpl.is_empty());
    r.require(has_source || has_data, "data or source is missing");
    r.require(!(has_source && has_data), "set data or source, not both");
    r.require(
        u32::from_str_radix(&template.perms, 8).is_ok_and(|mode| mode <= 0o7777),
        format_args!("perms must be octal, such as \"0644\", not {:?}", template.perms),
    );
    for (name, is_set, mode) in [
        ("change_signal", has_signal, ChangeMode::Signal),
        ("change_script", template.change_script.is_some(), ChangeMode::Script),
    ] {
        if template.change_mode == mode {
            r.require(is_set, format_args!("change_mode \"{mode}\" needs a {name}"));
        } else if is_set {
            r.warn(format_args!("{name} has no effect: change_mode is \"{}\"", template.change_mode));
        }
    }
    r.require(
        !template.envvars || template.change_mode != ChangeMode::Signal,
        "a signal cannot change a running task's environment; with env = true, use change_mode \"restart\"",
    );
    let delimiters = Delimiters::new(&template.left_delim, &template.right_delim);
    match tarpan_template::Template::parse(&template.embedded_tmpl, delimiters) {
        Err(error) if error.kind == ErrorKind::Unsupported => r.unsupported(format_args!("this template: {error}")),
        Err(error) => r.invalid(format_args!("data, {error}")),
        Ok(parsed) => match parsed.foreseen_failure() {
            Some(error) if error.kind == ErrorKind::Unsupported => {
                r.unsupported(format_args!("this template: {error}"))
            }
            Some(error) => r.warn(format_args!("data, {error}")),
            None => {}
        },
    }
    template
}

/// A user or group id; -1 leaves it as it is.
fn owner(r: &mut Reader, key: &str) -> Option<u32> {
    r.number(key, -1..=i64::from(u32::MAX)).and_then(|id| id.try_into().ok())
}

pub fn artifact(r: &mut Reader, task: &str) -> Artifact {
    let source = r.required("GetterSource");
    let mode = r.word("GetterMode").unwrap_or_default();
    let file_name = source.split(['?', '#']).next().and_then(|path| path.rsplit('/').next()).unwrap_or_default();
    let default_destination = format!("local/{}", if mode == ArtifactMode::File { file_name } else { "" });
    let artifact = Artifact {
        getter_options: r.labels("GetterOptions"),
        getter_headers: r.labels("GetterHeaders"),
        getter_mode: mode,
        getter_insecure: r.flag("GetterInsecure"),
        relative_dest: r.text_or("RelativeDest", &default_destination),
        chown: r.flag("Chown"),
        getter_source: source,
    };
    require_inside(r, task, "destination", &artifact.relative_dest);
    match Source::check(&artifact.getter_source, &artifact.getter_options, mode) {
        // A missing source has been reported.
        _ if artifact.getter_source.is_empty() => {}
        Err(error @ SourceError::Unsupported(_)) => r.unsupported(error),
        Err(error) => r.invalid(error),
        Ok(()) => {}
    }
    if let Some(name) = artifact.getter_headers.keys().find(|name| !Source::takes_header(&artifact.getter_source, name))
    {
        r.warn(format_args!("the header {name:?} has no effect: it is sent only to an http or https source"));
    }
    artifact
}
