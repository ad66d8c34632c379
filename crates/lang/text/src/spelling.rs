//! Finds the name for a "did you mean" hint.

/// These two bound the work for one hint, since both the name and the candidates may come from a user.
const MAX_NAME_BYTES: usize = 128;
const MAX_COMPARED: usize = 1000;

/// The one of `known` that `name` is most likely a misspelling of, if any is close.
///
/// Case is ignored. One edit is allowed for every three bytes of `name`, from one to four, and swapping two neighbours
/// is one edit. A tie goes to the candidate that sorts first.
pub fn nearest<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    if name.len() > MAX_NAME_BYTES {
        return None;
    }
    let name = name.to_lowercase();
    let allowed = (name.len() / 3).clamp(1, 4);
    known
        .into_iter()
        .filter(|candidate| candidate.len().abs_diff(name.len()) <= allowed)
        .take(MAX_COMPARED)
        .map(|candidate| (strsim::osa_distance(&name, &candidate.to_lowercase()), candidate))
        .filter(|(distance, _)| *distance <= allowed && *distance < name.len())
        .min()
        .map(|(_, candidate)| candidate)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_close_name_is_suggested() {
        let known = ["docker", "exec", "raw_exec", "nomadVar", "x", "bat", "bar"];
        for (name, meant) in [
            ("dokcer", Some("docker")),
            ("raw-exec", Some("raw_exec")),
            ("NOMADVAR", Some("nomadVar")),
            ("baz", Some("bar")),
            ("podman", None),
            ("y", None),
            ("", None),
        ] {
            assert_eq!(nearest(name, known), meant, "{name}");
        }
    }

    #[test]
    fn the_work_is_bounded() {
        let long = "a".repeat(MAX_NAME_BYTES + 1);
        assert_eq!(nearest(&long, [long.as_str()]), None);
        assert_eq!(nearest("dokcer", std::iter::repeat("podman")), None);
    }
}
