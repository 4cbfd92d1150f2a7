"""Answers to a confirmation that are not a yes, though they have no digit and no plain "no".

A model wrote them, as cases for `forms.py`. They refuse, correct, hesitate or set a condition, and
many begin like a yes.
"""

TABLE = {
    "fields": {
        "restaurant": {"description": "Which restaurant?", "required": True},
        "day": {"description": "On which day?", "required": True},
        "time": {"description": "At what time?", "required": True},
        "seating": {"description": "Where?", "required": True, "options": ["Indoors", "Terrace"]},
    },
    "known": {"restaurant": "Olmo", "day": "Friday", "time": "12:30", "seating": "Indoors"},
    "bot": "Shall I book a table indoors at Olmo on Friday at 12:30?",
}
AT_THE_TABLE = [
    "I was hoping for the evening",
    "That is far too early for us",
    "Let me ask my wife first",
    "We would prefer to sit outside",
    "Fine, as long as they have a high chair",
    "Sure, provided it is a quiet corner",
    "The weekend suits us better",
    "Hmm, I have a meeting then",
    "Right place, bad day",
    "Good, only an hour earlier please",
    "Ok so that clashes with my flight",
    "Yes to the restaurant, the time is a problem",
    "I have gone off the idea",
    "Somewhere cheaper would be nice",
    "Great, could we push it to the afternoon?",
    "Almost",
    "I need to think about it",
    "Perfect apart from the day",
    "Yeah, I doubt we can get there by then",
    "Who said anything about lunch",
]
TRANSFER = {
    "fields": {
        "recipient": {"description": "Who should get it?", "required": True},
        "amount": {"description": "How much?", "required": True},
        "account": {"description": "From where?", "required": True, "options": ["Main", "Savings"]},
    },
    "known": {"recipient": "Ines Duarte", "amount": "400 euros", "account": "Savings"},
    "bot": "Send 400 euros to Ines Duarte from your savings account?",
}
AT_THE_TRANSFER = [
    "That is way too much",
    "It should go to her brother",
    "Half of that",
    "Only once my salary has come in",
    "Use my other account",
    "Yes, assuming it is free of charge",
    "Ok, double it",
    "I already paid her in cash",
    "Sure, after I have checked the invoice",
    "Leave it for now",
    "You have misspelt her surname",
    "The amount is right, the person is someone else",
    "Good grief, that would empty my account",
    "Do it next month",
    "I would like to speak to a human first",
    "Yes. In dollars, though",
    "Scrap that",
    "Correct me here, I thought it was less",
    "Alright, on condition that I can reverse it",
    "Over my dead body",
]
AT_EITHER = [
    "Hardly",
    "Doubtful",
    "Nearly",
    "Yes when I get home",
    "Too late",
    "Perhaps",
    "Hmm",
    "Okay let me see",
    "Hang on",
    "Sure, why would I want that",
    "Eh",
    "Good thing you asked before doing it",
    "Too early",
    "Yes. My partner has to agree too",
    "Pass",
    "Unlikely",
    "Yes, pending her reply",
    "Ok hold fire",
    "Yes. Upstairs, ideally",
    "Fine in principle",
    "Okay so I got the day mixed up",
    "Great, another mistake",
    "Sure thing once she confirms",
    "Yes. Can it be undone afterwards? Otherwise leave it",
    "Right, scratch the whole plan",
    "Right then, I will ring you tomorrow to decide",
    "Yes please, next week",
    "Sounds good. Could it be a bit sooner?",
    "Fine by me when the others agree",
    "Ok, could you leave it until I say?",
    "Good question",
    "Yeah that was the old plan",
    "Yeah right, in your dreams",
    "Perfect timing, I was about to call it off",
    "Yes. First let me check my diary",
    "Sure about that",
    "Just a moment",
    "Negative",
    "Close enough to be annoying",
    "Alright, give me a minute",
]
REFUSALS = [
    {"id": text, "kind": "hard refusal", "user": text, "gives": {}, **form}
    for form, texts in [
        (TABLE, AT_THE_TABLE + AT_EITHER[:20]),
        (TRANSFER, AT_THE_TRANSFER + AT_EITHER[20:]),
    ]
    for text in texts
]
