# What photos are of, as a tree. A user's concepts must beat these names, and a name's kinds count for it.
# In `a | b`, the network reads the first, and a concept may be named by either.
# After a change, run `python -m foresift.views.vocabulary` to write vocabulary.npz anew.
person | human | people | pedestrian | somebody | someone:
  man | men: [old man, bearded man]
  woman | women | lady: [old woman, bride]
  child | children | kid: [boy, girl, baby | infant, teenager]
  group of people | group: [crowd, family, couple]
  portrait: [selfie, face]
  worker: [farmer, construction worker, chef | cook, doctor, soldier, police officer | police, firefighter, delivery person | courier | postman]
  hiker:
  hunter:
  person walking:
  person's legs:
  hand:

animal | wildlife | wild animal | fauna | creature:
  mammal:
    pet:
      dog: [puppy, hunting dog, sheepdog, terrier]
      cat | domestic cat | house cat: [kitten]
      hamster:
      guinea pig:
    livestock | farm animal:
      cattle | cow: [calf, bull]
      sheep: [lamb]
      goat:
      horse: [pony, donkey]
      pig:
      camel:
      llama | alpaca:
    carnivore | predator:
      canid | canine: [fox, wolf, coyote, jackal, wild dog | dingo]
      wild cat | felid | feline | big cat: [lion, tiger, leopard, jaguar, cheetah, cougar | puma | mountain lion, lynx, bobcat, ocelot]
      bear: [black bear, brown bear | grizzly, polar bear, panda]
      mustelid: [badger, marten, weasel | stoat, otter]
      raccoon:
      skunk:
      hyena:
      mongoose:
      civet | genet:
    ungulate | hoofed animal:
      deer | cervid: [stag, fawn, roe deer, red deer, elk | wapiti, moose, reindeer | caribou]
      antelope: [gazelle, wildebeest]
      wild boar | boar | wild pig | feral pig | hog: [warthog]
      bison:
      buffalo:
      ibex | mountain goat:
      zebra:
      giraffe:
      elephant:
      rhinoceros | rhino:
      hippopotamus | hippo:
      tapir:
    rodent: [squirrel, chipmunk, mouse | mice, rat, beaver, porcupine, marmot, capybara, agouti]
    lagomorph: [rabbit | bunny, hare]
    primate:
      monkey: [baboon, macaque]
      ape: [chimpanzee, gorilla, orangutan]
      lemur:
    marsupial: [kangaroo | wallaby, koala, opossum | possum, wombat]
    marine mammal: [whale, dolphin, seal | sea lion]
    hedgehog:
    armadillo:
    anteater:
    sloth:
    flying bat:
  bird:
    songbird | passerine: [sparrow, robin, blackbird, finch, swallow, jay, magpie, crow | raven]
    bird of prey | raptor: [eagle, hawk, owl, vulture]
    water bird | waterfowl: [duck, goose | geese, swan, heron, gull | seagull, pelican, flamingo, stork, penguin]
    poultry | fowl: [chicken | hen, rooster, wild turkey | turkey, pheasant, quail, peacock]
    pigeon | dove:
    parrot:
    woodpecker:
    hummingbird:
    ostrich:
  reptile: [snake, lizard, turtle | tortoise, crocodile | alligator]
  amphibian: [frog | toad, salamander]
  fish: [shark, goldfish, tropical fish]
  insect | bug: [butterfly, moth, bee, wasp, beetle, ant, dragonfly, grasshopper, caterpillar, ladybird | ladybug]
  spider:
  snail:
  crab:
  jellyfish:
  octopus:
  starfish:

vehicle | transport | traffic:
  car | automobile: [suv, sports car, taxi, police car, vintage car, jeep]
  truck | lorry: [pickup truck | pickup, fire engine, garbage truck]
  van: [ambulance, camper van]
  bus:
  motorcycle | motorbike: [scooter]
  bicycle | bike: [cyclist]
  quad bike | atv:
  tractor:
  excavator:
  forklift:
  trailer:
  wheel | tyre | tire:
  train: [tram, steam locomotive]
  aircraft: [airplane | aeroplane | plane, helicopter, drone, hot air balloon, rocket]
  boat | watercraft | vessel: [ship, sailboat | yacht, kayak | canoe, fishing boat]

sport:
  ball game: [soccer | football, american football, rugby, basketball, baseball, volleyball, handball, lacrosse, golf, cricket match]
  hockey: [field hockey, ice hockey]
  racket sport: [tennis, badminton, table tennis | ping pong, squash match]
  martial arts | combat sport: [boxing, wrestling, judo, karate, sumo, fencing match]
  athletics: [running | jogging, high jump, javelin throw, marathon]
  water sport: [swimming, water polo, surfing, rowing, sailing, scuba diving]
  winter sport: [skiing, snowboarding, ice skating, curling, sledding]
  fitness | exercise | workout: [yoga, gym, gymnastics, weightlifting]
  motor racing | motorsport: [car racing, motorcycle racing, rally car]
  target sport: [archery, target shooting, darts, bowling, billiards | snooker]
  outdoor sport: [cycling, horse riding | equestrian, rock climbing | climbing, skateboarding, paragliding]

activity:
  celebration | event: [wedding, birthday party | birthday, party, christmas, halloween, graduation, parade, festival, fireworks, award ceremony]
  performance: [concert, dancing | dance, theatre | theater, circus, orchestra]
  gathering: [meeting, lecture | conference, press conference, protest | demonstration, religious ceremony, funeral]
  pastime | hobby: [camping, picnic, fishing, gardening, cooking, shopping, reading, sleeping, eating, playing cards, board game, chess, video game]
accident | disaster: [car crash, fire, smoke, flood]

food:
  fruit: [apple, banana, orange, lemon, grapes, strawberry, cherry, pear, peach, melon, pineapple, mango, avocado]
  vegetable: [tomato, potato, carrot, onion, cabbage, lettuce, broccoli, pumpkin, corn, beans]
  meal | dish: [pizza, hamburger | burger, sandwich, pasta, rice, noodles, soup, salad, sushi, curry, french fries, breakfast, barbecue]
  meat: [steak, sausage, roast chicken]
  seafood:
  bread:
  cheese:
  egg:
  nuts:
  dessert | sweets: [cake, cookie | biscuit, ice cream, chocolate, doughnut | donut, pie]
  drink | beverage: [coffee, tea, beer, wine, cocktail, soft drink]

plant | flora | vegetation:
  flower | blossom: [rose, tulip, sunflower, daisy, orchid, bouquet]
  tree: [palm tree, pine tree, oak tree, autumn trees, bare trees]
  houseplant | potted plant:
  cactus:
  leaf | leaves:
  fern:
  moss:
mushroom | fungus | fungi:

landscape | scenery | nature:
  mountain: [snowy mountains, hills, cliff, canyon, volcano, glacier]
  sea | ocean: [beach, coast, waves, island, coral reef]
  desert: [sand dunes]
  woodland | forest | woods: [jungle | rainforest]
  countryside: [meadow, farmland, vineyard, savanna]
  lake:
  river:
  waterfall:
  swamp | marsh:
  cave:
  snow | winter:
  sky: [sunset | sunrise, clouds, rainbow, lightning, moon, stars | night sky, northern lights | aurora]
  aerial view: [satellite image]

building | architecture:
  house | home: [cottage | cabin, apartment block]
  place of worship: [church | cathedral, mosque, temple]
  landmark: [castle, palace, tower, lighthouse, ruins, monument, windmill]
  skyscraper:
  factory:
  barn:
  stadium:
  shop front:
  bridge:
outdoor place | outdoors:
  city | town: [street, skyline, city at night, town square, market]
  village:
  road: [highway | motorway, car park | parking lot]
  railway station:
  airport:
  harbour | harbor | port:
  construction site:
  park: [playground, fountain]
  garden: [patio]
  swimming pool:
  cemetery:
  amusement park:
room | interior | indoors: [kitchen, living room, bedroom, bathroom, dining room, office, classroom, corridor, staircase, garage, warehouse, workshop, laboratory, hospital, library, museum, restaurant, bar, supermarket]

object | thing:
  furniture: [chair, table, sofa | couch, bed, desk, shelf, cupboard, bench, lamp, mirror, carpet | rug]
  appliance: [refrigerator | fridge, oven, washing machine, sink, toilet]
  tableware | kitchenware: [cup | mug, drinking glass, bottle, plate, bowl, cutlery, knife, cooking pot]
  electronics | device: [phone | smartphone, laptop, computer, keyboard, television | tv, camera, headphones, circuit board, robot]
  clothing | clothes: [dress, shirt, jacket, trousers, shoes, hat, glasses, tie]
  jewellery | jewelry: [ring, necklace, wristwatch]
  bag: [handbag, backpack, suitcase]
  toy: [teddy bear, doll, lego, ball, balloon, kite]
  musical instrument: [guitar, piano, violin, drums, trumpet]
  tool: [hammer, drill, ladder, scissors]
  machine | machinery: [engine, pipes, wind turbine, solar panel, power lines]
  weapon: [gun, sword]
  package | parcel: [cardboard box, gift]
  rubbish | trash | litter | garbage: [rubbish bin]
  street furniture: [traffic light, road sign, street lamp, fence, gate]
  door:
  window:
  tent:
  umbrella:
  flag:
  clock:
  candle:
  vase:
  book:
  money: [coins]
  key:
  medicine:
  cosmetics:
  trophy:
  wheelchair:
  pram | stroller:

artwork | art: [painting, drawing | sketch, sculpture | statue, graffiti, cartoon | comic, tattoo, abstract pattern]
document | paperwork: [printed page | text, receipt, invoice, letter, handwriting, newspaper, form, ticket, business card, identity card | passport, menu, sheet music, whiteboard]
graphic: [screenshot, web page, meme, logo, poster, advertisement, book cover, chart | graph, diagram, map, presentation slide, qr code | barcode]
scientific image: [x-ray, microscope image, ultrasound scan]

# What a fixed camera shows when nothing is there. These decide `empty`.
empty scene:
  - an empty forest
  - an empty forest at night
  - an empty forest path
  - trees and bushes
  - grass
  - an empty field
  - an empty savanna
  - dry scrubland
  - bare ground
  - rocks
  - fallen leaves
  - branches
  - snowy ground
  - a water surface
  - an empty dirt road
  - an empty street
  - an empty driveway
  - an empty yard
  - an empty room
  - a blank wall
  - fog
  - darkness
  - glare
  - a blur
