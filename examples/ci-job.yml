# A GitHub Actions job: checks a kernel, publishes JUnit, and holds its speed to that of a peer.
# A shared runner's speed differs from run to run, so the gate is a ratio within one run, and not a stored time.
name: kernels
on: [push, pull_request]
jobs:
  nnbench:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with: { submodules: true }
      - uses: actions/setup-python@v5
        with: { python-version: "3.12" }
      - run: pip install "./third_party/nnbench[torch]" # a clone or a submodule
      - name: Check
        run: nnbench --impl=mine=./mine.py --batch=ci --jobs=2 --fail-on=mistrusted --report=check.xml
      - name: Time
        if: ${{ !cancelled() }} # a test that fails must not hide what got slower
        run: >
          nnbench --impl=mine=./mine.py,torch --mode=P --min-ratio=0.8 --batch=demo
          --report=speed.xml --report=speed.jsonl --report=speed.md
      - name: Summarise
        if: ${{ !cancelled() }}
        run: cat speed.md >> "$GITHUB_STEP_SUMMARY"
      - name: Publish
        if: always()
        uses: actions/upload-artifact@v4
        with: { name: nnbench, path: "check.xml\nspeed.xml\nspeed.jsonl" }
