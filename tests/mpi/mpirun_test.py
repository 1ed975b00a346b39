"""Starts PROGRAM with MPIRUN, both named by the environment, on this machine's shared memory."""

import itertools
import os
import re
import signal
import struct
import subprocess
import tempfile
import unittest
from pathlib import Path

PROGRAM = os.environ["PROGRAM"]
SETTINGS = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    # More ranks than cores, which give way to each other and to other tests.
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "OMPI_MCA_mpi_yield_when_idle": "1",
    # No network and no ssh. Containers often forbid reading another process's memory.
    "OMPI_MCA_plm": "isolated",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_btl_vader_single_copy_mechanism": "none",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_if_base_do_not_resolve": "1",
    "OMPI_MCA_odls_base_sigkill_timeout": "0",
    "GTEST_COLOR": "no",
    # Open MPI leaks, from plugins that are unloaded by the time a suppression could name them.
    "ASAN_OPTIONS": os.environ.get("ASAN_OPTIONS", "") + ":detect_leaks=0",
}


class Job(unittest.TestCase):
    def setUp(self) -> None:
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def start(self, ranks: int, *command: str, **settings: str) -> "subprocess.Popen[str]":
        """With no ranks, it does without mpirun."""
        launcher = [os.environ["MPIRUN"], "-n", str(ranks)] if ranks else []
        job = subprocess.Popen(
            [*launcher, *command],
            cwd=self.folder,
            env={**os.environ, **SETTINGS, "TMPDIR": str(self.folder), **settings},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        self.addCleanup(job.wait)
        self.addCleanup(job.terminate)  # mpirun passes that on to its ranks.
        return job

    def output_of(self, job: "subprocess.Popen[str]", succeeds: bool = True) -> str:
        output = job.communicate(timeout=600)[0]
        self.assertEqual(job.returncode == 0, succeeds, output)
        return output


class Library(Job):
    def ending(self, name: str, succeeds: bool) -> str:
        flags = ["--gtest_also_run_disabled_tests", "--gtest_catch_exceptions=0"]
        job = self.start(3, PROGRAM, *flags, f"--gtest_filter=*Ending.{name}")
        return self.output_of(job, succeeds)

    def test_two_ranks(self) -> None:
        output = self.output_of(self.start(2, PROGRAM, "--gtest_brief=1"))
        self.assertEqual(output.count("[  PASSED  ]"), 2, output)
        self.assertNotIn("SKIPPED", output)

    def test_three_ranks_with_buffers_in_pieces(self) -> None:
        flags = ["--gtest_brief=1", "--gtest_filter=-*BytesFollow*"]
        output = self.output_of(self.start(3, PROGRAM, *flags, MAX_MESSAGE_BYTES="100"))
        self.assertEqual(output.count("[  PASSED  ]"), 3, output)

    def test_a_rank_that_ends_early_fails_the_others_collectives(self) -> None:
        output = self.ending("ARankEndsEarly", succeeds=True)
        self.assertEqual(output.count("[  PASSED  ] 1 test"), 3, output)

    def test_the_program_may_finalize_mpi_itself(self) -> None:
        output = self.ending("TheProgramFinalizes", succeeds=True)
        self.assertEqual(output.count("[  PASSED  ] 1 test"), 3, output)

    def test_a_launcher_of_another_mpi_is_refused(self) -> None:
        alone = {"OMPI_MCA_ess_singleton_isolated": "1"}
        for settings in {"PMI_RANK": "0", "PMI_SIZE": "4"}, {"SLURM_STEP_NUM_TASKS": "4"}:
            output = self.output_of(self.start(0, PROGRAM, **alone, **settings), succeeds=False)
            self.assertRegex(output, r"launcher started 4 ranks \(\w+\), but MPI sees 1")

    def test_an_exception_is_shown_and_ends_the_job(self) -> None:
        self.assertIn("Caught: rank 1 threw this", self.ending("ARankThrows", succeeds=False))

    def test_a_wait_names_the_missing_rank_and_can_be_cancelled(self) -> None:
        output = self.ending("AWaitIsInterrupted", succeeds=False)
        for pattern in [
            r"FAILED_PRECONDITION: Another thread of rank [02] is in a collective",
            r"Warning: rank [02] has waited 0.05 s for ranks? (0, )?1.* in AllReduce .*ranks.cc",
            r"CANCELLED: The run was cancelled. Rank [02] was waiting for ranks? (0, )?1",
            r"ABORTED: Rank [02] gave up in the middle of an earlier collective",
        ]:
            self.assertRegex(output, pattern)


class Pronounce(Job):
    def setUp(self) -> None:
        super().setUp()
        syllables = {"ba": "B AA", "bi": "B IY", "ca": "K AA", "ci": "S IY", "xa": "K S AA"}
        lines = ["b B"]  # A batch of one word, which leaves a rank with none.
        for word in itertools.product(syllables, repeat=3):
            lines.append("".join(word) + " " + " ".join(syllables[part] for part in word))
        (self.folder / "tiny.dict").write_text("\n".join(lines))
        self.command = [PROGRAM, "--dictionary=tiny.dict", "--units=8", "--batch-size=15"]

    def variables(self, model: str) -> bytes:
        return (self.folder / model / "variables/variables.data-00000-of-00001").read_bytes()

    def test_two_ranks_learn_what_one_process_does(self) -> None:
        command = [*self.command, "--epochs=2"]
        alone = self.output_of(self.start(0, *command, "--save=one", "cixaba"))
        together = self.output_of(self.start(2, *command, "--save=two", "cixaba"))
        losses = r"Epoch \d of 2: loss (\d+\.\d)"
        self.assertEqual(re.findall(losses, together), re.findall(losses, alone))
        self.assertEqual(together.count("word error rate"), 1, together)

        # The checkpoint starts with Adam's two powers, the embeddings and their two slots.
        count = 2 + 3 * 5 * 64
        one, two = (struct.unpack_from(f"{count}f", self.variables(m)) for m in ("one", "two"))
        self.assertLess(max(abs(a - b) for a, b in zip(one, two, strict=True)), 1e-4)

        # The graph that was saved holds collectives, which its signatures do not need.
        word = re.search("cixaba .*", together)
        assert word is not None
        for ranks in (0, 2):
            said = self.output_of(self.start(ranks, PROGRAM, "--load=two", "cixaba"))
            self.assertEqual(re.findall("cixaba .*", said), [word[0]])

    def test_a_job_with_a_killed_rank_fails_and_resumes(self) -> None:
        # The job could not finish in any time. Resuming keeps its schedule, and stops soon.
        command = [*self.command, "--epochs=100000", "--learning-rate=1"]
        noting_pid = ["sh", "-c", 'echo $$ >"pid$OMPI_COMM_WORLD_RANK" && exec "$@"', "sh"]
        for victim in (0, 1):
            job = self.start(2, *noting_pid, *command, f"--save=killed{victim}")
            assert job.stdout is not None
            self.assertTrue(any(line.startswith("Epoch 3 of 100000:") for line in job.stdout))
            os.kill(int((self.folder / f"pid{victim}").read_text()), signal.SIGKILL)
            self.assertIn("signal 9", self.output_of(job, succeeds=False))

            resume = [*command, f"--resume=killed{victim}"]
            found = re.search(
                r"Resuming after epoch (\d+)",
                self.output_of(self.start(0, *resume, "--stop-after=1")),
            )
            assert found is not None
            self.assertGreaterEqual(int(found[1]), 2)
            stop = f"--stop-after={int(found[1]) + 1}"
            self.output_of(self.start(2, *resume, stop))
            self.output_of(self.start(2, *command, stop, "--save=unbroken"))
            self.assertEqual(self.variables(f"killed{victim}"), self.variables("unbroken"))

    def test_an_error_on_rank_zero_alone_ends_the_job(self) -> None:
        job = self.start(2, *self.command, "--resume=absent")
        self.assertIn("pronounce: Cannot open absent", self.output_of(job, succeeds=False))


if __name__ == "__main__":
    unittest.main()
