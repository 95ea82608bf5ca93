from tests.samples import run_python


def test_importing_loads_only_what_is_used():
    code = """
import sys, fastml
libraries = {"numpy", "numba", "pandas", "polars", "pyarrow", "sklearn", "scipy.sparse", "scipy.special"}
list_loaded_libraries = lambda: sorted(libraries & set(sys.modules))
print(list_loaded_libraries())
fastml.metrics.roc_auc_score([0, 1], [0.1, 0.2])
print(list_loaded_libraries())
"""
    assert run_python(code).splitlines() == ["[]", "['numba', 'numpy']"]
