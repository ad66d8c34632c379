//! Turns any name into one that is safe for a file, a cgroup or a container.

/// `name` if it is short and plain; otherwise its plain part and a hash of the whole.
pub fn safe_name(name: &str) -> String {
    let plain = name.chars().filter(|c| c.is_ascii_alphanumeric() || matches!(c, '-' | '_'));
    let plain: String = plain.skip_while(|c| !c.is_ascii_alphanumeric()).take(64).collect();
    if plain == name && !name.is_empty() {
        return plain;
    }
    let fnv =
        name.bytes().fold(0xcbf2_9ce4_8422_2325_u64, |hash, b| (hash ^ u64::from(b)).wrapping_mul(0x100_0000_01b3));
    format!("{plain}{fnv:016x}")
}
