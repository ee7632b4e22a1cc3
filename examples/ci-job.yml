# A GitHub Actions job: checks a kernel, publishes JUnit, and compares its speed with a committed baseline.
# Make the baseline on the same kind of runner, with the command of the step "Time".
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
      - run: pip install ./third_party/nnbench # a clone or a submodule
      - name: Check
        run: nnbench --impl=mine=./mine.py --batch=ci --jobs=2 --fail-on=mistrusted --report=check.xml
      - name: Time
        if: ${{ !cancelled() }}
        run: nnbench --impl=mine=./mine.py --mode=P --batch=demo --report=new.jsonl --report=new.md
      - name: Compare
        if: ${{ !cancelled() }} # a test that fails must not hide what got slower
        run: cat new.md >> "$GITHUB_STEP_SUMMARY" && nnbench compare baseline.jsonl new.jsonl
      - name: Publish
        if: always()
        uses: actions/upload-artifact@v4
        with: { name: nnbench, path: "check.xml\nnew.jsonl" }
