"""How to recognise the text that Claude Code itself writes into a prompt.

Recognised text may be stored, stripped, or kept after the client has dropped it. Whatever these patterns do
not match counts as a person's text, so a wording that is missing here costs a miss, and does no harm.
"""

import re

_FLAGS = re.MULTILINE | re.VERBOSE

# The reminder to use the task list varies by version, but only within these words.
_NUDGE_WORDS = """
    a add also and applicable are become been benefit cleaning completed consider current done from gentle has
    if ignore in_progress is it it's just list longer make matches mention never new no not on only progress
    relevant reminder set stale starting status sure task taskcreate tasks taskupdate that the them these this
    to todo todowrite tool track tracking up update use user using what when work working would you you're
"""
_NUDGE_WORD = "(?i:{})".format("|".join(sorted(_NUDGE_WORDS.split(), key=len, reverse=True)))
_AMOUNT = r"\d[\d.,]*[kKmM]?"
BOOKKEEPING = rf"""
      <total_tokens>(?:[\d,]+|Infinite)\ tokens\ left</total_tokens>
    | Token\ usage:\ [\d,]+/[\d,]+;\ -?[\d,]+\ remaining
    | Output\ tokens\ —\ turn:\ {_AMOUNT}(?:\ /\ {_AMOUNT})?\ ·\ session:\ {_AMOUNT}
    | USD\ budget:\ \$[\d.]+/\$[\d.]+;\ \$-?[\d.e-]+\ remaining
    | The\ (?:task\ tools\ haven't|TodoWrite\ tool\ hasn't)\ been\ used\ recently
      (?:[ .,()-]+{_NUDGE_WORD}(?![\w']))*+[ .)]*
    | Remaining\ conversation\ turns:\ \d+
    | Messages?\ until\ auto-compact:\ \d+
"""

# A line that gives the date or the time, and nothing else.
_CALENDAR_WORD = r"""
    (?:mon|tues?|wed(?:nes)?|thu(?:rs)?|fri|sat(?:ur)?|sun)(?:day)?
    | jan(?:uary)? | feb(?:ruary)? | mar(?:ch)? | apr(?:il)? | may | june? | july? | aug(?:ust)?
    | sep(?:t|tember)? | oct(?:ober)? | nov(?:ember)? | dec(?:ember)?
    | [ap]m | utc | gmt | (?-i:[A-Z]{1,2}[SDE]T) | [tz] | st | nd | rd | th | at | of
"""
CLOCK = rf"""
    (?:\#\ currentDate\n)?
    (?i: [ *-]* (?:the\ )?
      (?P<label> (?:today's\ |current\ |local\ )* (?:date(?:\ and\ time|/time|time)? | time(?:stamp)?)
               | today | now | it )
      (?:\ is(?:\ now)?:? | :) \ (?=.*\d) (?: [\d:/.,()+\ -] | (?:{_CALENDAR_WORD})(?![a-z]) ){{4,60}} )
"""

# Any line that speaks of the present moment, and the dates and times in such a line.
MENTIONS_NOW = re.compile(
    r"current[\w ()]{0,12}(?:time|date)|\b(?:date )?today(?:'s date| is|:)|\b(?:time|is) now\b", re.IGNORECASE
)
DATE_OR_TIME = re.compile(
    r"""\d{1,4}[-/.]\d\d?[-/.]\d{1,4} | \d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?:\ ?[ap]m\b)?
      | \b(?:mon|tue|wed|thu|fri|sat|sun)(?:day|sday|nesday|rsday|urday)?\b
      | \b(?:\d\d?\ )?(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}(?:\ \d\d?,?)?\ \d{4}""",
    re.IGNORECASE | re.VERBOSE,
)

GIT_STATUS = r"""
    (?: gitStatus:.* | \#\ gitStatus (?:\nThis\ is\ the\ git\ status.*)? )
    (?= \n+ (?:Current\ branch|Status): )
    (?: \n+ (?: Current\ branch | Main\ branch[^:\n]* | Git\ user ) :.* )*
    (?: \n+ Status: (?: \n (?: [ MmTADRCU?!]{1,2}\ .+ | \(clean\) ) )*
        (?: (?:\n.{0,3})? \n \.\.\.\ \(truncated.* )? )?
    (?: \n+ Recent\ commits: (?: \n (?: [0-9a-f]{4,}\  | gpg:\  | Good\ "git"\  ) .* )* )?
"""

_ENVIRONMENT_FACT = r"""
    (?: Primary\ working\ directory | (?:Additional\ )?[Ww]orking\ director(?:y|ies) | Platform | Shell
      | Is\ (?:directory\ )?a\ git\ repo(?:sitory)? | OS\ Version | Today's\ date ) :.*
"""
ENVIRONMENT = rf"""
      \#\ Environment \n You\ have\ been\ invoked\ in\ the\ following\ environment:\ ? (?: \n\ +-\ .* )+
    | \#\ Environment (?: \n\ ?-\ {_ENVIRONMENT_FACT} )+
    | <env> (?: \n{_ENVIRONMENT_FACT} )+ \n</env>
"""
MODEL_NAME = r"You\ are\ powered\ by\ the\ model\ .*"
USER_EMAIL = r"\#\ userEmail \n The\ user's\ email\ address\ is\ \S+"
DEFERRED_TOOLS = r"The\ following\ deferred\ tools\ are\ now\ available.* (?: \n[\w.:-]+$ )*"

# Lists of what users have installed. An entry may go on for several lines.
LISTING = r"""
    (?P<heading> The\ following\ skills\ are\ available.* | Available\ agent\ types.* )
    (?: \n+ -\ .+ (?: \n (?!-\ ) .+ )* )+
"""

# Single lines that frame the sections above, known by how they begin.
FRAMING = r"""
    \ * (?P<opening>
        As\ you\ answer\ the\ user's\ questions | Codebase\ and\ user\ instructions\ are\ shown\ below
      | IMPORTANT:\ this\ context\ may\ or\ may\ not\ be\ relevant | When\ you\ launch\ multiple\ agents
      | Claude\ Code\ attached\ this\ context\ automatically ) .*
    | \#\ claudeMd | Tool\ loaded\.
"""
# The same for the default system prompt's last sections, which a user's text may follow without a heading.
_PROMPT_OPENINGS = (
    "When working with tool results",
    "When the conversation grows long",
    "When you have enough information to act",
    "Do ordinary work as asked",
    "If you find an uncertainty mid-task",
    "If you raise a concern about a request",
    "Avoid unnecessary or excessive self-correction",
    "A follow-up question about your earlier work",
    "Do not call the AgentTool unless",
    "Do not use workflows or deep-research unless",
)
PROMPT_ENDING = re.compile(
    rf"""(?: \s* (?: (?:{"|".join(map(re.escape, _PROMPT_OPENINGS))}).*
                  | \#\ (?:Context\ management|Delivering\ work|Corrections)$ ) )+""",
    _FLAGS,
)

# These have no end of their own. They run to the next section, or to the end of the text.
FILE_HEADING = re.compile(r"^Contents\ of\ (?=.{1,1000}:$)(?P<path>.+?)(?P<about>\ \([^(\n]*\))?:$", _FLAGS)
# Without the line that announces them, only these count as instruction files.
INSTRUCTION_FILE = re.compile(r"(?:CLAUDE[\w.]*|AGENTS|MEMORY)\.md\b|/\.claude/| \(.*(?:instructions|memory)")
FILES_FOLLOW = re.compile(r"^(?:\#\ claudeMd$|Codebase\ and\ user\ instructions.*)", _FLAGS)
AFTER_FILES = re.compile(
    r"^(?:\#\ (?:userEmail|currentDate|gitStatus)$|gitStatus:|\ +IMPORTANT:\ this\ context)", _FLAGS
)
MCP_HEADING = "# MCP Server Instructions"
HOOK_OR_MCP = re.compile(
    rf"(?:\A|(?<=\n\n))(?:(?P<hook>\S+)\ hook\ (?:additional\ context|success|blocking\ error)"
    rf"|{re.escape(MCP_HEADING)}$)",
    _FLAGS,
)
# Claude Code leaves out this hook's output when it resumes a session.
PRUNED_HOOK = "PreToolUse"

IDENTITY = re.compile(r"You are (?:Claude Code, Anthropic's|a Claude agent, built on Anthropic's) [^\n]*")
DEFAULT_PROMPT = re.compile(r"\s*You are an (?:interactive (?:agent|CLI tool)|agent working with the user)")
# The default system prompt's sections, up to the environment. Nothing of a user's comes before that.
PROMPT_SECTION = re.compile(
    r"""\#\ (?: System | Harness | Doing\ tasks | Executing\ actions\ with\ care | Using\ your\ tools
      | Tone\ and\ style | Text\ output.* | Output\ efficiency | Session-specific\ guidance | Memory
      | auto\ memory | Task\ Management | Tool\ usage\ policy | Code\ References | Professional\ objectivity
      | Communicating\ with\ the\ user | Environment )""",
    _FLAGS,
)
# Lines of a built-in tool's description that come from the user's agents, skills, sandbox or settings.
USER_TEXT_IN_TOOL = re.compile(
    r"""^Available\ agent\ types (?s:.*) \(Tools:\ .{0,2000}\)$
      | ^\ *(?:Filesystem|Network):\ \{.*
      | (?: <available_skills> | ^Available\ (?:Commands|skills): ) (?s:.*)
      | (?<=\ with:\n) (?! Co-Authored-By:\ Claude | .*Generated\ with\ \[Claude\ Code\] | \ *$ ) .+""",
    _FLAGS,
)
# The one built-in tool whose definition a program supplies.
PROGRAMS_TOOL = "StructuredOutput"
