use crate::support::Sandbox;

#[test]
fn the_examples_print_what_the_page_shows() {
    let page = include_str!("../../docs/checking.md").replace('\r', "");
    let examples: Vec<_> = page.split("```console\n$ narrowcast ").skip(1).collect();
    assert!(!examples.is_empty());
    for example in examples {
        let (command, shown) = example
            .split_once("```")
            .unwrap()
            .0
            .split_once('\n')
            .unwrap();
        let output = Sandbox::new()
            .command(&command.split(' ').collect::<Vec<_>>())
            .output()
            .unwrap();
        assert_eq!(
            String::from_utf8(output.stdout).unwrap(),
            shown,
            "{command}"
        );
    }
}
