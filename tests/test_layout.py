import ast

import pytest

BASE = {"schemas", "geometry", "formats"}
TRAINING = BASE | {"mining", "evaluation", "runtime", "training"}
MAY_IMPORT = {
    "schemas": set(),
    "geometry": {"schemas"},
    "formats": BASE,
    "mining": {"schemas", "geometry"},
    "evaluation": BASE,
    "runtime": BASE,
    "training": TRAINING | {"torch"},
    "export": TRAINING | {"torch"},
    "pipelines": TRAINING | {"export", "torch", "apache_beam"},
}


@pytest.mark.parametrize("folder", MAY_IMPORT)
def test_a_folder_imports_only_what_lies_below_it(request, folder):
    for path in (request.config.rootpath / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            names = (
                [a.name for a in node.names]
                if isinstance(node, ast.Import)
                else [getattr(node, "module", None) or ""]
            )
            for top, *rest in (name.split(".") for name in names):
                if top in ("skysift", "torch", "apache_beam"):
                    assert (rest[0] if top == "skysift" else top) in MAY_IMPORT[folder] | {
                        folder
                    }, path
