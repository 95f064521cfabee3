//! Follows each page of the manual from top to bottom, in one shell, as a reader would.
//!
//! | Block | What is done with it |
//! |---|---|
//! | `sh`, `dockerfile` | Each command must succeed. |
//! | `console` | Each command must also print what follows it. `...` stands for any text. |
//! | `c`, `python` | It is saved under the name in its first line, and Python is run. |
//! | `rust` | It is run, and becomes the program that `cargo run` starts from then on. |

use std::fs;
use std::path::{Path, PathBuf};

use super::remote::servers::Redis;
use crate::support::*;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const END_OF_STEP: &str = "@@ status ";
const STORE: &str = "redis://:password@cache.example:6379/0/farm";

struct Step {
    command: String,
    output: Option<String>,
}

fn pages() -> Vec<PathBuf> {
    let mut pages = files_under(&Path::new(ROOT).join("docs"));
    pages.retain(|page| page.extension().is_some_and(|ending| ending == "md"));
    pages.insert(0, Path::new(ROOT).join("README.md"));
    pages
}

fn steps(page: &Path) -> Vec<Step> {
    let stem = page.file_stem().unwrap().to_string_lossy().replace('-', "_").to_lowercase();
    let (mut steps, mut examples) = (Vec::new(), 0..);
    let silent = |command: String| Step { command, output: None };
    for block in fs::read_to_string(page).unwrap().split("```").skip(1).step_by(2) {
        let (language, body) = block.split_once('\n').unwrap();
        let lines = || body.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
        match language {
            "sh" => steps.extend(lines().map(|line| silent(line.to_owned()))),
            "dockerfile" => steps.extend(lines().map(|line| {
                silent(
                    line.replace("RUN ", "").replace("ENV ", "export ").replace("/app/", "$PWD/"),
                )
            })),
            "console" => steps.extend(format!("\n{body}").split("\n$ ").skip(1).map(|step| {
                let (command, output) = step.split_once('\n').unwrap_or((step, ""));
                Step { command: command.to_owned(), output: Some(output.to_owned()) }
            })),
            "c" | "python" => {
                let (_, file) = body.lines().next().unwrap().split_once(' ').unwrap();
                steps.push(silent(format!(
                    "mkdir -p $(dirname {file}) && cat >{file} <<'END'\n{body}END"
                )));
                let run = || silent(format!("OPENCL_CACHE_DIR=$(mktemp -d) python {file}"));
                steps.extend((language == "python").then(run));
            }
            "rust" => {
                let name = format!("{stem}_{}", examples.next().unwrap());
                let run = "OPENCL_CACHE_DIR=$(mktemp -d) cargo run";
                steps.push(silent(format!("export MANUAL_EXAMPLE={name} && {run}")));
            }
            other => panic!("{}: nothing tests a block of {other:?}", page.display()),
        }
    }
    // These install or build something, so `.ci/run` has them.
    steps.retain(|step| !is_run_by_ci(&step.command));
    steps
}

fn is_run_by_ci(command: &str) -> bool {
    let command = command.split(" #").next().unwrap().trim();
    if command.starts_with("scripts/") {
        let scripts = [".ci/run", "scripts/check-package"];
        let has_it =
            |script| fs::read_to_string(Path::new(ROOT).join(script)).unwrap().contains(command);
        assert!(scripts.into_iter().any(has_it), "nothing runs {command}");
    }
    // `scripts/check-package` takes these from the manual itself.
    command.starts_with("scripts/") || command.starts_with("cargo add ")
}

/// The words of an output, without the measurements that vary from run to run.
fn without_measurements(text: &str) -> String {
    let units = ["ms", "s", "B", "KiB", "MiB", "second", "seconds", "minute", "minutes"];
    let mut words = Vec::new();
    for word in text.split_whitespace() {
        match units.contains(&word.trim_end_matches([',', ')', ';', '.'])) {
            true => drop(words.pop()),
            false => words.push(word),
        }
    }
    words.join(" ")
}

fn follow(page: &Path, steps: &[Step], redis: &Redis) {
    let mut sandbox = Sandbox::on(Driver::Intel);
    let device = sandbox.tool("devices --json").report();
    sandbox.c_program("plain", include_str!("layer/plain.c"));
    sandbox.write("my-program", "#!/bin/sh\nexec ./plain build k.cl >/dev/null\n");
    let (tools, example) = (Path::new(TOOL).with_file_name(""), fixture("fixture-manual"));
    sandbox.set("PATH", format!("{}:/usr/bin:/bin", tools.display()));
    sandbox.unset("OPENCL_CACHE_DIR").unset("OPENCL_LAYERS");

    let mut script = format!(
        "install -m 755 my-program copy && mv copy my-program; cargo() {{ [ $1 = run ] && '{}'; }}\n",
        example.display()
    );
    // This is how the wheel lays the Python package out.
    script += &format!(
        "mkdir ../site; cp -r {ROOT}/python/opencl_cache ../site; ln -s {TOOL} {} ../site/opencl_cache\n\
         python() {{ PYTHONWARNINGS=ignore PYTHONPATH=../site LD_PRELOAD={} {} \"$@\"; }}\n",
        library("opencl_cache_layer").display(),
        installed("intel/lib/libstdc++.so.6").display(),
        installed("python-arrays/bin/python").display()
    );
    for Step { command, .. } in steps {
        let command = command.replace(STORE, &Redis::url(redis.port));
        let command = command.replace("-g physics", "-g $(id -gn)").replace("/project/", "$PWD/");
        assert_eq!(command.matches("://").count(), command.matches("@127.0.0.1:").count());
        script += &format!("{{ {command}\n}} 2>&1; echo \"{END_OF_STEP}$?\"\n");
    }
    let run = Running::start(sandbox.command("bash", "-c").arg(script)).finish();

    let mut rest = run.stdout.as_str();
    for Step { command, output: wanted } in steps {
        let (output, after) = rest.split_once(END_OF_STEP).unwrap_or_else(|| panic!("{run:#?}"));
        let (status, after) = after.split_once('\n').unwrap();
        rest = after;
        let context = format!("{}: {command}\n{output}", page.display());
        let is_to_fail = wanted.as_ref().is_some_and(|wanted| wanted.contains("error: "));
        assert_eq!(status != "0", is_to_fail, "{context}");

        let output = output.replace(device["name"].as_str().unwrap(), "AMD EPYC");
        let output =
            without_measurements(&output.replace(device["driver"].as_str().unwrap(), "2026.22"));
        let is_as_shown = |wanted: &String| matches(&without_measurements(wanted), "...", &output);
        assert!(wanted.as_ref().is_none_or(is_as_shown), "{context}");
    }
}

#[test]
fn every_command_and_example_does_what_the_manual_shows() {
    let (redis, mut count) = (Redis::start(), 0);
    for page in pages() {
        let steps = steps(&page);
        count += steps.len();
        if !steps.is_empty() {
            follow(&page, &steps, &redis);
        }
    }
    assert!(count > 35, "only {count} steps were found");
}

#[test]
fn the_commands_and_links_in_the_text_exist() {
    let sandbox = Sandbox::new();
    let others =
        ["CONTRIBUTING.md", "SECURITY.md", "CHANGELOG.md"].map(|name| Path::new(ROOT).join(name));
    for page in pages().into_iter().chain(others) {
        let text: String = fs::read_to_string(&page).unwrap().split("```").step_by(2).collect();
        for command in
            text.split('`').skip(1).step_by(2).filter_map(|code| code.strip_prefix("opencl-cache "))
        {
            let words = command.split(" -- ").next().unwrap();
            assert!(sandbox.tool(&format!("{words} --help")).status.success(), "{command}");
        }
        for link in text.split("](").skip(1).map(|rest| rest.split(')').next().unwrap()) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_anchor = || {
                let is_kept = |c: &char| c.is_alphanumeric() || " -_".contains(*c);
                let slug = |line: &str| {
                    line.chars().filter(is_kept).collect::<String>().trim().replace(' ', "-")
                };
                let text = fs::read_to_string(&target).unwrap().to_lowercase();
                text.lines().any(|line| line.starts_with('#') && slug(line) == anchor)
            };
            let is_sound = link.starts_with("https://")
                || (target.exists() && (anchor.is_empty() || has_anchor()));
            assert!(is_sound, "{}: {link}", page.display());
        }
    }
}
