//! Help and usage errors, with flags written as people type them: with one dash.

use clap::{Arg, ArgAction, Command};

use crate::output::{Page, Tone};

const WIDTH: usize = 80;

/// The flag stands alone, or takes its value after `=`.
pub(super) fn is_switch(flag: &Arg) -> bool {
    matches!(flag.get_action(), ArgAction::SetTrue) || flag.is_require_equals_set()
}

/// The help of the last command of `path`.
pub(super) fn page(path: &[&Command]) -> Page {
    let mut page = Page::default();
    let Some(command) = path.last() else { return page };
    page.line(usage(path, command));
    let about = command.get_long_about().or(command.get_about()).map(ToString::to_string).unwrap_or_default();
    for paragraph in about.split("\n\n").filter(|paragraph| !paragraph.is_empty()) {
        wrapped(page.gap(), "  ", paragraph);
    }

    let mut subcommands: Vec<_> = command.get_subcommands().filter(|command| !command.is_hide_set()).collect();
    if !subcommands.is_empty() {
        subcommands.sort_by_key(|command| command.get_name());
        let width = subcommands.iter().map(|command| command.get_name().len()).max().unwrap_or(0);
        page.heading("Commands:");
        for command in subcommands {
            let about = command.get_about().map(ToString::to_string).unwrap_or_default();
            page.line(format!("  {:width$}  {about}", command.get_name()));
        }
    }
    if command.is_subcommand_required_set() {
        return page;
    }

    let own = command.get_arguments().filter(|arg| !arg.is_global_set() && !arg.is_hide_set());
    let (arguments, flags): (Vec<_>, Vec<_>) = own.partition(|arg| arg.is_positional());
    let general = path.iter().flat_map(|command| command.get_arguments()).filter(|arg| arg.is_global_set());
    section(&mut page, "Arguments:", arguments.into_iter().filter(|arg| arg.get_help().is_some()).collect());
    section(&mut page, "Options:", flags);
    section(&mut page, "General options:", general.collect());
    page
}

pub(super) fn usage_error(error: &clap::Error, command: &str) -> Page {
    let text = error.render().to_string().replace("'--", "'-").replace(" --", " -");
    let mut page = Page::default();
    let message = text.lines().take_while(|line| !line.starts_with("Usage:") && !line.starts_with("For more"));
    for line in message.filter(|line| !line.is_empty() && !line.contains("tip: to pass")) {
        match line.strip_prefix("error: ") {
            Some(problem) => page.toned(Tone::Bad, format!("Error: {problem}")),
            None => page.line(line),
        };
    }
    page.line(format!("For help, run '{command} -help'"));
    page
}

fn usage(path: &[&Command], command: &Command) -> String {
    let mut words = vec!["Usage:".to_owned()];
    words.extend(path.iter().map(|command| command.get_name().to_owned()));
    if command.is_subcommand_required_set() {
        words.push("<command> [options] [args]".into());
    } else if path.iter().flat_map(|command| command.get_arguments()).any(|arg| !arg.is_positional()) {
        words.push("[options]".into());
    }
    for argument in command.get_positionals() {
        let many = if matches!(argument.get_action(), ArgAction::Append) { "..." } else { "" };
        let name = format!("<{}>{many}", value_name(argument));
        words.push(if argument.is_required_set() { name } else { format!("[{name}]") });
    }
    words.join(" ")
}

fn section(page: &mut Page, heading: &str, args: Vec<&Arg>) {
    if !args.is_empty() {
        page.heading(heading);
    }
    for arg in args {
        page.line(match arg.get_long() {
            Some(long) if is_switch(arg) => format!("  -{long}"),
            Some(long) => format!("  -{long}=<{}>", value_name(arg)),
            None => format!("  <{}>", value_name(arg)),
        });
        let mut help = arg.get_long_help().or(arg.get_help()).map(ToString::to_string).unwrap_or_default();
        if !help.is_empty() && !help.ends_with('.') {
            help.push('.');
        }
        let default = arg.get_default_values().first().filter(|_| !arg.is_hide_default_value_set());
        if let Some(default) = default.filter(|default| *default != "false") {
            help.push_str(&format!(" Default: {}.", default.display()));
        }
        wrapped(page, "      ", &help);
    }
}

fn value_name(arg: &Arg) -> String {
    let choices = arg.get_possible_values();
    if !choices.is_empty() {
        return choices.iter().map(|choice| choice.get_name()).collect::<Vec<_>>().join("|");
    }
    let name = arg.get_value_names().and_then(<[_]>::first).map_or(arg.get_id().as_str(), |name| name.as_str());
    name.to_lowercase().replace('_', "-")
}

fn wrapped(page: &mut Page, indent: &str, text: &str) {
    let mut line = String::new();
    for word in text.split_whitespace() {
        if !line.is_empty() && indent.len() + line.len() + word.len() > WIDTH {
            page.line(format!("{indent}{}", std::mem::take(&mut line).trim_end()));
        }
        line.extend([word, " "]);
    }
    if !line.is_empty() {
        page.line(format!("{indent}{}", line.trim_end()));
    }
}
