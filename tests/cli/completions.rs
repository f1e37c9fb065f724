use crate::support::Sandbox;

#[test]
fn each_shell_gets_a_script_that_knows_the_commands_and_flags() {
    let sandbox = Sandbox::new();
    for shell in ["bash", "elvish", "fish", "PowerShell", "zsh"] {
        let script = sandbox.succeeds(&["completions", shell]);
        assert!(
            ["narrowcast", "checkpoint", "scale-layout"]
                .iter()
                .all(|word| script.contains(word)),
            "{shell}"
        );
    }
    sandbox.fails(
        2,
        &["completions", "csh"],
        "bash, elvish, fish, powershell, zsh",
    );
}

#[test]
#[cfg(unix)]
fn bash_completes_commands_flags_and_values() {
    const COMPLETE: &str = r#"source ./script; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
        _narrowcast "$1" "${COMP_WORDS[COMP_CWORD]}" "${COMP_WORDS[COMP_CWORD - 1]}"; echo "${COMPREPLY[*]}""#;
    let sandbox = Sandbox::new();
    sandbox.write("script", sandbox.succeeds(&["completions", "bash"]));
    for (typed, offered) in [
        ("narrowcast deq", "dequantize\n"),
        ("narrowcast quantize --unp", "--unpacked\n"),
        ("narrowcast dequantize --dtype f", "f32 f16\n"),
    ] {
        let mut bash = std::process::Command::new("bash");
        let output = bash
            .args(["-c", COMPLETE, "bash"])
            .args(typed.split(' '))
            .current_dir(sandbox.path(""))
            .output();
        assert_eq!(String::from_utf8(output.unwrap().stdout).unwrap(), offered);
    }
}
