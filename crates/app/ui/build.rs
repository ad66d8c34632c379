//! Lists the files under `web/` for `include_bytes!`, and names the build after their content.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::{env, fs, io};

const TYPES: [(&str, &str); 3] =
    [("js", "text/javascript; charset=utf-8"), ("css", "text/css; charset=utf-8"), ("svg", "image/svg+xml")];

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=web");
    let mut files = Vec::new();
    collect(Path::new("web"), &mut files)?;
    files.sort();

    let (mut content, mut table) = (DefaultHasher::new(), String::new());
    for file in &files {
        let Some((_, kind)) = TYPES.iter().find(|(ending, _)| file.extension() == Some(ending.as_ref())) else {
            continue;
        };
        let name = file.strip_prefix("web").map_err(io::Error::other)?;
        (name, fs::read(file)?).hash(&mut content);
        let bytes = format!(r#"include_bytes!(concat!(env!("CARGO_MANIFEST_DIR"), "/web/", {name:?}))"#);
        table += &format!("File {{ name: {name:?}, kind: {kind:?}, bytes: {bytes} }},\n");
    }
    let folder = format!("/ui/static/{:016x}/", content.finish());
    let page = fs::read_to_string("web/index.html")?.replace("/ui/static/", &folder);
    let code = format!(
        "const FOLDER: &str = {folder:?};\nconst PAGE: &str = {page:?};\nstatic FILES: &[File] = &[\n{table}];\n"
    );
    let out = env::var_os("OUT_DIR").ok_or_else(|| io::Error::other("OUT_DIR is not set"))?;
    fs::write(Path::new(&out).join("files.rs"), code)
}

fn collect(folder: &Path, files: &mut Vec<PathBuf>) -> io::Result<()> {
    for entry in folder.read_dir()? {
        let path = entry?.path();
        if path.is_dir() { collect(&path, files)? } else { files.push(path) }
    }
    Ok(())
}
