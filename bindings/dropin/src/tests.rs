//! The generated bindings and the symbol versions, against Debian's headers and libraries.

use std::fs;
use std::path::Path;
use std::process::Command;

#[test]
#[ignore = "needs bindgen, libibverbs-dev, librdmacm-dev and libfabric-dev"]
fn the_committed_bindings_are_those_of_the_headers() {
    let package = Path::new(env!("CARGO_MANIFEST_DIR"));
    let fresh = tempfile::tempdir().unwrap();
    let status = Command::new(package.join("generate.sh"))
        .arg(fresh.path())
        .status();
    assert!(status.unwrap().success());
    for file in ["rdma_core.rs", "libfabric.rs"] {
        let [committed, generated] = [&package.join("src/sys"), fresh.path()]
            .map(|folder| fs::read(folder.join(file)).unwrap());
        assert!(committed == generated, "generate.sh would change {file}");
    }
}

#[test]
#[ignore = "needs libibverbs-dev and librdmacm-dev"]
fn symbols_have_the_versions_of_the_real_libraries() {
    let mut real = String::new();
    for library in [
        "libibverbs.so.1",
        "librdmacm.so.1",
        "libmlx5.so.1",
        "libefa.so.1",
    ] {
        let path = Command::new("cc")
            .arg(format!("-print-file-name={library}"))
            .output()
            .unwrap()
            .stdout;
        let symbols = Command::new("nm")
            .args([
                "-D",
                "--defined-only",
                str::from_utf8(&path).unwrap().trim(),
            ])
            .output();
        real += str::from_utf8(&symbols.unwrap().stdout).unwrap();
    }
    let ours = include_str!("../symbols.txt");
    for symbol in real
        .split_whitespace()
        .filter(|it| it.contains("@@MLX5") || it.contains("@@EFA"))
    {
        let name = symbol.split('@').next();
        assert!(
            ours.split_whitespace().any(|it| Some(it) == name),
            "{symbol}"
        );
    }
    for line in ours
        .lines()
        .take_while(|line| !line.starts_with("# Newer"))
        .filter(|line| !line.starts_with('#'))
    {
        let [version, _, names @ ..] = &line.split_whitespace().collect::<Vec<_>>()[..] else {
            continue;
        };
        names.iter().for_each(|name| {
            assert!(
                real.contains(&format!(" {name}@@{version}\n")),
                "{name}@@{version}"
            )
        });
    }
}
