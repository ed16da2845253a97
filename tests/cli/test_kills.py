import random
import subprocess
import time
from contextlib import suppress

import psutil
from lab import Lab

import nullarm


def test_kills_at_random_moments_lose_nothing(lab, tmp_path):
    calm, generator = Lab(tmp_path / "undisturbed"), random.Random(0)
    for each in (lab, calm):
        each.edit("study.yaml", "[1, 2]", str(list(range(1, 13))))
    for _ in range(5):
        started = len(lab.calls())
        driver = subprocess.Popen(
            lab.command("run", ".", "--jobs", 2), cwd=lab.folder, stderr=subprocess.DEVNULL
        )
        while len(lab.calls()) == started and driver.poll() is None:
            time.sleep(0.005)
        time.sleep(generator.uniform(0, 0.08))
        with suppress(psutil.Error):
            family = psutil.Process(driver.pid).children(recursive=True)
            for victim in generator.sample(family, generator.randint(0, len(family))):
                victim.kill()
        driver.kill()
        driver.wait()
    finished = len(lab.journal("result"))
    verdict = lab.run(jobs=2)
    assert verdict.runs.reused >= finished
    assert verdict.endpoints == calm.run(jobs=2).endpoints
    assert len(lab.journal("result")) == 24
    nullarm.verify_study(lab.study)
