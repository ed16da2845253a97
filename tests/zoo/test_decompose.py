"""`zoo decompose` against its definitions written out slowly, and on planted structure."""

import json
from dataclasses import replace
from itertools import combinations, permutations, product

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score, normalized_mutual_info_score
from zoo import made

from nullarm import zoo
from nullarm.errors import InputError
from nullarm.zoo import shuffles
from nullarm.zoo.labels import Label, read_labels


def planted(factors=3, each=6, spare=3, strength=1.0, seed=0):
    """Vectors with a common part, a signed part for their factor, and noise."""
    rng, axes = np.random.default_rng(seed), np.random.default_rng(99).normal(size=(factors + 1, 300))
    labels = {f"t{f}_{n}": Label(f"f{f}", 1 - 2 * (n % 2)) for f in range(factors) for n in range(each)}
    signal = [label.keyed * axes[int(label.factor[1:])] for label in labels.values()]
    labels |= {f"spare{n}": None for n in range(spare)}
    vectors = (
        strength * np.array(signal + [0 * axes[0]] * spare)
        + 2 * axes[-1]
        + rng.normal(size=(len(labels), 300))
    )
    return vectors * rng.uniform(0.5, 2, (len(labels), 1)), labels


def gram_of(vectors, names, **known):
    return zoo.Gram(list(names), vectors @ vectors.T, **known)


def gap(matrix, first, second):
    pairs = list(combinations(range(len(matrix)), 2))
    return np.mean([matrix[p] for p in pairs if first(*p)]) - np.mean(
        [matrix[p] for p in pairs if second(*p)]
    )


def separation(matrix, f):
    return gap(matrix, lambda i, j: f[i] == f[j], lambda i, j: f[i] != f[j])


def bipolarity(matrix, f, k):
    return gap(matrix, lambda i, j: f[i] == f[j] and k[i] == k[j], lambda i, j: f[i] == f[j] and k[i] != k[j])


def views(vectors):
    unit = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    rest = unit - np.outer(unit @ (axis := np.linalg.svd(unit)[2][0]), axis)
    rest /= np.linalg.norm(rest, axis=1, keepdims=True)
    return {"raw": unit @ unit.T, "residual": rest @ rest.T}


def test_every_estimate_is_its_definition():
    vectors, labels = planted()
    margins = np.random.default_rng(1).normal(size=21)
    found = zoo.decompose(gram_of(vectors, labels, margins=list(margins)), labels, permutations=999)
    f, k = np.repeat(range(3), 6), np.tile([1, -1], 9)
    for name, whole in views(vectors).items():
        view, m = getattr(found, name), whole[:18, :18]
        assert view.separation.estimate == pytest.approx(separation(m, f))
        assert view.signed_separation.estimate == pytest.approx(separation(m * np.outer(k, k), f))
        assert view.unsigned_separation.estimate == pytest.approx(separation(abs(m), f))
        assert view.bipolarity.estimate == pytest.approx(bipolarity(m, f, k))
        assert view.valence.gap == pytest.approx(
            gap(m, lambda i, j: f[i] != f[j] and k[i] == k[j], lambda i, j: f[i] != f[j] and k[i] != k[j])
        )
        assert view.valence.leading_correlation == pytest.approx(
            abs(np.corrcoef(k, np.linalg.eigh(whole)[1][:18, -1])[0, 1])
        )
        assert view.per_factor["f0"] == pytest.approx(gap(m, lambda i, j: j < 6, lambda i, j: i < 6 <= j))
        assert view.batch_effect.unlabelled == pytest.approx(
            gap(whole, lambda i, j: i > 17, lambda i, j: i < 18 <= j)
        )
        assert view.batch_effect.factor_median == sorted(view.per_factor.values())[1]
        r = np.corrcoef(
            [(f[i] == f[j], m[i, j], abs(margins[i] - margins[j])) for i, j in combinations(range(18), 2)],
            rowvar=False,
        )
        assert view.nuisance.before == pytest.approx(r[0, 1])
        partial = (r[0, 1] - r[0, 2] * r[1, 2]) / np.sqrt((1 - r[0, 2] ** 2) * (1 - r[1, 2] ** 2))
        assert view.nuisance.after == pytest.approx(partial)
    cosines = views(vectors)["raw"]
    assert found.participation_ratio == pytest.approx(21**2 / np.square(cosines).sum())
    variances = np.linalg.svd(vectors - vectors.mean(0), compute_uv=False)[:20] ** 2
    assert found.scree == pytest.approx(variances / variances.sum())
    assert found.residual.signed_separation.p == found.residual.unsigned_ari.p == 1 / 1000
    assert found.residual.unsigned_ari.estimate == 1
    assert found.neighbours["t1_0"][0].name == list(labels)[np.argsort(cosines[6])[-2]]


def test_p_values_are_those_of_every_possible_shuffle():
    vectors, labels = planted(factors=2, each=3, spare=0, strength=0.2, seed=3)
    found = zoo.decompose(gram_of(vectors, labels), labels).residual
    m, f, k = views(vectors)["residual"], (0, 0, 0, 1, 1, 1), np.array([1, -1, 1] * 2)
    for test, matrix in ((found.separation, m), (found.signed_separation, m * np.outer(k, k))):
        exact = np.mean(
            [separation(matrix, g) >= separation(matrix, f) - 1e-12 for g in set(permutations(f))]
        )
        assert test.p == pytest.approx(exact, abs=0.012)
    keyings = [a + b for a, b in product(set(permutations((1, -1, 1))), repeat=2)]
    exact = np.mean([bipolarity(m, f, each) >= bipolarity(m, f, k) - 1e-12 for each in keyings])
    assert found.bipolarity.p == pytest.approx(exact, abs=0.012)


def test_clustering_p_values_are_those_of_scikit_learns_scores():
    rng = np.random.default_rng(2)
    clusters, factors = rng.integers(3, size=(2, 14)).astype(np.int16)
    drawn = shuffles.shuffled(factors, 99, rng)
    tests = shuffles.agreement(clusters, drawn)
    for test, score in zip(tests, (adjusted_rand_score, normalized_mutual_info_score), strict=True):
        scores = np.array([score(column, clusters) for column in drawn.T])
        assert (test.estimate, test.p) == (scores[0], np.mean(scores >= scores[0] - 1e-12))


def test_the_stop_rule_and_its_page(tmp_path, monkeypatch, capsys):
    vectors, labels = planted()
    names = ["<script>$x$" if name == "t0_0" else name for name in labels]
    rows = [
        f"{n},{label.factor},{label.keyed}" for n, label in zip(names, labels.values(), strict=True) if label
    ]
    (tmp_path / "labels.csv").write_text("\n".join(["trait,factor,keyed", *rows]))
    gram_of(vectors, names).save(tmp_path / "real.npz")
    gram_of(planted(strength=0, seed=1)[0], names).save(tmp_path / "shuffled.npz")
    gram_of(np.random.default_rng(0).permutation(vectors), names, reused=[True] * 21).save(
        tmp_path / "permuted.npz"
    )
    monkeypatch.chdir(tmp_path)

    def run(*words):
        usual = ["decompose", "real.npz", "--labels", "labels.csv", "--permutations", 200]
        return made.command(monkeypatch, capsys, *usual, *words)[:2]

    code, out = run("--null", "shuffled.npz", "--json")
    assert (code, json.loads(out)["verdict"]) == (0, "untested")
    assert json.loads(out)["nulls"]["shuffled"]["ranks_above"] == 4  # Three factors, and the lengths.
    code, out = run("--null", "shuffled.npz", "--null", "permuted.npz", "--report", "zoo.html")
    assert (code, out.splitlines()[0]) == (0, "Adapter zoo: stop rule clear")
    page = (tmp_path / "zoo.html").read_text()
    assert (page.count("<img"), page.count("<script")) == (4, 0)
    assert "&lt;script&gt;$x$" in page
    assert "by construction" in page
    code, out = run("--null", "shuffled=real.npz")
    assert code == 3
    assert "The claim is void: shuffled reaches" in out
    assert "Unexplained in `shuffled`, among its 14 p-values" in out
    assert run("--report", "labels.csv")[0] == 2


@pytest.mark.parametrize(
    ("factors", "each", "shuffles_drawn", "ways", "verdict"),
    [(3, 2, 200, 15, "untested"), (2, 4, 200, 35, "clear"), (3, 6, 19, 2858856, "untested")],
)
def test_a_stop_rule_that_could_not_fire_is_untested(factors, each, shuffles_drawn, ways, verdict):
    vectors, labels = planted(factors, each, spare=0)
    noise = gram_of(planted(factors, each, spare=0, strength=0, seed=1)[0], labels)
    nulls = {"shuffled": noise, "permuted": noise}
    found = zoo.decompose(gram_of(vectors, labels), labels, nulls=nulls, permutations=shuffles_drawn)
    assert shuffles.groupings(label.factor for label in labels.values()) == ways
    assert found.verdict == verdict
    assert any("too few" in note for note in found.notes) == (verdict == "untested")


def test_twins_from_another_seed_are_kept_apart():
    vectors, labels = planted(spare=0)
    turned = np.hstack([0.02 * planted(spare=0, seed=0)[0], vectors])  # Alike within, and barely overlapping.
    both = np.vstack([np.hstack([vectors, 0 * vectors]), turned])
    gram = gram_of(both, [*labels, *labels], groups=[0] * 18 + [1] * 18, zoos=["a"] * 18 + ["b"] * 18)
    found, alone = (zoo.decompose(each, labels, permutations=50) for each in (gram, gram_of(vectors, labels)))
    assert found.residual.signed_separation.estimate == pytest.approx(
        alone.residual.signed_separation.estimate
    )
    (twins,) = found.cross_seed
    assert (twins.twins, twins.nearest_is_twin) == (18, 18)
    assert twins.correlation == pytest.approx(1)
    assert twins.twin_cosine == pytest.approx(0.02, rel=0.01)
    assert found.verdict == "untested"  # A low twin cosine voids nothing.
    assert all(other.name.startswith("b/") for other in found.neighbours["b/t0_0"])
    assert zoo.decompose(gram, pool=True).adapters == 18  # Zoos that repeat names stay apart even so.
    renamed = replace(gram, names=[str(n) for n in range(36)])
    assert [zoo.decompose(renamed, pool=pool).adapters for pool in (False, True)] == [18, 36]


def test_it_works_without_labels_and_on_equal_adapters(tmp_path):
    found = zoo.decompose(zoo.Gram(list("abc"), np.ones((3, 3))), report=tmp_path / "page.html")
    assert found.participation_ratio == pytest.approx(1)
    assert found.raw.separation.p is None
    labels = {name: Label(factor, 1) for name, factor in zip("abcd", "ffgg", strict=True)}
    same = zoo.decompose(zoo.Gram(list("abcd"), np.ones((4, 4))), labels)
    assert (same.residual.separation.estimate, same.residual.separation.p) == (0, 1)
    assert same.raw.bipolarity.p is None
    assert any(note.startswith("Bipolarity needs") for note in same.notes)
    with pytest.raises(InputError, match="Make its matrix first: `nullarm zoo gram"):
        zoo.decompose(tmp_path)


@pytest.mark.parametrize(
    "text",
    [
        ",a,b\na,4,0.5\nb,0.5,1\n",
        "\ufeffCosines\r\n\r\ntrait;a;b;\r\nb;0,5;1\r\na;4;0,5\r\n;;\r\n",
        '"a"\t"b"\n"a"\t4\t5e-1\n"b"\t.5\t1',
        "name,a,b\na,4\nb,0.5,1\nmean,2,1\n",
        "a,,b\n4,a,0.5\n0.5,b,1\n",
        "a,b,trait\n0.5,1,b\n4,0.5,a\n",
        ",trait,a,b\n1,a,4,0.5\n2,b,0.5,1\n",
    ],
)
def test_a_matrix_as_people_save_it(text, tmp_path):
    (tmp_path / "m.csv").write_text(text, newline="")
    found = zoo.Gram.read(tmp_path / "m.csv")
    assert (found.names, found.gram.tolist()) == (["a", "b"], [[4, 0.5], [0.5, 1]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (",a,b\na,1,0.5\nb,0.4,1", "not symmetric: `a` and `b` have 0.5 one way and 0.4"),
        (",a,b\na,0,0.5\nb,0.5,0", "zero or negative for a, b"),
        (",a,b\na,1,x\nb,0.5,1", "line 2: column `b` holds `x`"),
        (",a,b\na,1,\nb,,1", "entry of `a` and `b` is missing"),
        (",a,b\na,1,0,5\nb,0,5,1", "line 2: there are more cells"),
        (",a,b\na,1,0.5\nc,0.5,1", "On one axis only: b, c"),
        (",a,b,c\nx,1,0,0\nb,0,1,0\nc,0,0,1", "On one axis only: a, x"),
        ("1.0,0.5,0.2\n0.5,1.0,0.1\n0.2,0.1,1.0", "same names along its top row"),
        (",a,a\na,1,0.5\na,0.5,1", "names a more than once"),
    ],
)
def test_a_bad_matrix_is_named(text, message, tmp_path):
    (tmp_path / "m.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        zoo.decompose(tmp_path / "m.csv")


def test_a_gram_file_opens_unless_a_later_release_wrote_it(tmp_path):
    path = tmp_path / "m.npz"
    zoo.Gram(["a", "b"], np.eye(2)).save(path)
    assert np.load(path)["format"] == 1
    np.savez(path, names=["a", "b"], gram=np.eye(2), groups=[0, 1])  # As the first release wrote it.
    assert zoo.Gram.read(path).groups == [0, 1]
    np.savez(path, names=["a", "b"], gram=np.eye(2), format=2)
    with pytest.raises(InputError, match="format 2"):
        zoo.Gram.read(path)


def test_labels_as_people_write_them(tmp_path):
    path, gram = tmp_path / "labels.csv", zoo.Gram(list("abc"), np.eye(3))
    path.write_text(
        "```\nMy labels\nKeyed;Trait;Factor\n'+;a;Warm\n−;b;warm. \n-1,0;c;Bold\n;d;\n+;e;NA\n```\n", "utf-8"
    )
    assert read_labels(path) == {
        "a": Label("Warm", 1),
        "b": Label("Warm", -1),
        "c": Label("Bold", -1),
        **dict.fromkeys("de"),
    }
    for rows, message in [
        ("a,f,+\na,f,-", "line 3: `a` was given another factor or keying"),
        ("a,f,maybe", "line 2: `keyed` is `maybe`"),
        ("a,f,+\nb,f,", "give b a factor and no `keyed`"),
        ("x,f,+", "name none of the adapters"),
    ]:
        path.write_text(f"trait,factor,keyed\n{rows}")
        with pytest.raises(InputError, match=message):
            zoo.decompose(gram, path)
