//! Names the Linux distribution and its version as Nomad does.

use super::procfs::{field, read};

/// The values of `os.name` and `os.version`, from the files below `root`.
pub(super) fn identify(root: &str) -> (String, String) {
    let file = |name: &str| read(&format!("{root}/etc/{name}"));
    let release = file("os-release");
    let value = |name| field(&release, name).unwrap_or_default().trim_matches('\'');
    // As in "CentOS Linux release 7.9.2009 (Core)".
    let after_release = |name| {
        file(name).split(' ').skip_while(|word| *word != "release").nth(1).map(str::to_owned).unwrap_or_default()
    };
    // These have a more exact version in a file of their own.
    let (name, version) = match value("ID") {
        // Raspberry Pi OS for 64 bits has the id of Debian.
        "debian" | "raspbian" => match std::fs::exists(format!("{root}/usr/bin/raspi-config")) {
            Ok(true) => ("raspbian", file("debian_version")),
            _ => ("debian", file("debian_version")),
        },
        "rhel" => ("redhat", after_release("redhat-release")),
        "centos" => ("centos", after_release("redhat-release")),
        "amzn" => ("amazon", after_release("system-release")),
        "ol" => ("oracle", after_release("oracle-release")),
        other => (other, String::new()),
    };
    (name.to_owned(), if version.is_empty() { value("VERSION_ID").to_owned() } else { version })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn distributions_have_nomads_names_and_versions() {
        for (id, version, file, content, expected) in [
            ("debian", "12", "debian_version", "12.11", "debian 12.11"),
            ("debian", "12", "other", "", "debian 12"),
            ("raspbian", "11", "debian_version", "11.7", "debian 11.7"),
            ("raspbian", "11", "../usr/bin/raspi-config", "#!/bin/sh", "raspbian 11"),
            ("debian", "12", "../usr/bin/raspi-config", "#!/bin/sh", "raspbian 12"),
            ("ubuntu", "22.04", "debian_version", "bookworm/sid", "ubuntu 22.04"),
            ("rhel", "9.3", "redhat-release", "Red Hat Enterprise Linux release 9.3 (Plow)", "redhat 9.3"),
            ("centos", "7", "redhat-release", "CentOS Linux release 7.9.2009 (Core)", "centos 7.9.2009"),
            ("amzn", "2023", "system-release", "Amazon Linux release 2023.6.20250115 (A)", "amazon 2023.6.20250115"),
            ("ol", "9.3", "oracle-release", "Oracle Linux Server release 9.3", "oracle 9.3"),
        ] {
            let root = tarpan_testkit::Scratch::new();
            root.write("etc/os-release", format!("ID=\"{id}\"\nVERSION_ID=\"{version}\"\n"));
            root.write(format!("etc/{file}"), format!("{content}\n"));
            let (name, version) = identify(root.path().to_str().unwrap());
            assert_eq!(format!("{name} {version}"), expected);
        }
    }
}
